# `ctest -L gpu` runs the tests that need an NVIDIA card. They skip without one.
add_executable(lamina_with_gpu with_gpu.cpp)
target_link_libraries(lamina_with_gpu PRIVATE lamina::lamina)
set_target_properties(lamina_with_gpu PROPERTIES
  OUTPUT_NAME with-gpu RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_dependencies(lamina_with_gpu lamina_plugins)

# By default CUDA shares 8 hardware queues among all streams and loads kernels at first use, and
# either can make one stream wait for another that a test has stalled.
function(lamina_add_gpu_check name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "COMMAND;ENVIRONMENT")
  lamina_add_check(gpu.${name} LABELS gpu COMMAND lamina_with_gpu ${arg_COMMAND}
    ENVIRONMENT CUDA_DEVICE_MAX_CONNECTIONS=32 CUDA_MODULE_LOADING=EAGER ${arg_ENVIRONMENT})
  set_tests_properties(gpu.${name} PROPERTIES RESOURCE_LOCK gpu TIMEOUT 120)
endfunction()
