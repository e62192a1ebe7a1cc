find_package(Vulkan QUIET)
if(NOT Vulkan_FOUND)
  return()
endif()

add_library(lamina_vulkan_discrete MODULE discrete.cpp)
target_link_libraries(lamina_vulkan_discrete PRIVATE lamina::driver_api ${CMAKE_DL_LIBS})
target_include_directories(lamina_vulkan_discrete SYSTEM PRIVATE ${Vulkan_INCLUDE_DIR})
set_target_properties(lamina_vulkan_discrete PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
