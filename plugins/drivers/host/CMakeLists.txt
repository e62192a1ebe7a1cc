lamina_add_plugin(host SOURCES host.cpp host_pages.cpp shared_files.cpp
  LIBRARIES lamina_host_streams)
