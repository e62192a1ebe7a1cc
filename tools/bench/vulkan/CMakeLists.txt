find_path(LAMINA_VMA_INCLUDE_DIR vk_mem_alloc.h PATH_SUFFIXES vma
          DOC "The folder of the Vulkan Memory Allocator's vk_mem_alloc.h, version 3")
if(NOT TARGET lamina_plugin_vulkan OR NOT LAMINA_VMA_INCLUDE_DIR)
  message(STATUS "No Vulkan headers or no vk_mem_alloc.h: leaving out lamina-vulkan-bench")
  return()
endif()
find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)

# The allocator is someone else's code, so it is compiled apart from ours and with no warnings.
file(CONFIGURE OUTPUT vma.cc CONTENT "#define VMA_IMPLEMENTATION\n#include <vk_mem_alloc.h>\n")
add_library(lamina_vma STATIC ${CMAKE_CURRENT_BINARY_DIR}/vma.cc)
target_include_directories(lamina_vma SYSTEM PUBLIC ${LAMINA_VMA_INCLUDE_DIR} ${Vulkan_INCLUDE_DIR})
target_compile_definitions(lamina_vma PUBLIC VK_NO_PROTOTYPES VMA_STATS_STRING_ENABLED=0)
set_target_properties(lamina_vma PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

add_executable(lamina-vulkan-bench vulkan_bench.cpp)
target_link_libraries(lamina-vulkan-bench PRIVATE
  lamina::lamina lamina_traces lamina_vma CLI11::CLI11 fmt::fmt Threads::Threads)
add_dependencies(lamina-vulkan-bench lamina_plugins)

if(TARGET lamina_vulkan_discrete)
  add_dependencies(lamina-vulkan-bench lamina_vulkan_discrete)
  lamina_add_lavapipe_check(bench DISCRETE ENVIRONMENT LAMINA_DISCRETE_VARIANT=unbudgeted
    COMMAND $<TARGET_FILE:lamina-vulkan-bench> --divide 16
            ${PROJECT_SOURCE_DIR}/samples/traces/llama_lora_varlen.csv.gz)
endif()
