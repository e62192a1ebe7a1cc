lamina_add_plugin(host SOURCES host.cpp host_faults.cpp host_pages.cpp shared_files.cpp
  LIBRARIES lamina_host_streams)
target_include_directories(lamina_plugin_host PRIVATE ../common)

lamina_add_test(host_driver SOURCES host_test.cpp)
