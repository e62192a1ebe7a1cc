find_path(Vulkan_INCLUDE_DIR vulkan/vulkan_core.h DOC "The folder that holds vulkan/vulkan_core.h")
if(NOT Vulkan_INCLUDE_DIR)
  message(STATUS "No Vulkan headers: leaving out the vulkan driver (set Vulkan_INCLUDE_DIR)")
  return()
endif()

lamina_add_plugin(vulkan SOURCES
  calls.cpp device.cpp heaps.cpp memory.cpp streams.cpp transfer.cpp vulkan.cpp)
target_include_directories(lamina_plugin_vulkan SYSTEM PRIVATE ${Vulkan_INCLUDE_DIR})
target_compile_definitions(lamina_plugin_vulkan PRIVATE VK_NO_PROTOTYPES)

if(LAMINA_BUILD_TESTS)
  add_subdirectory(tests)
endif()
