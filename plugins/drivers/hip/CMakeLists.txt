lamina_add_plugin(hip SOURCES hip.cpp LIBRARIES lamina_gpu)

if(LAMINA_BUILD_TESTS)
  add_subdirectory(tests)
endif()
