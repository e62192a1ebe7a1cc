# lamina_add_layer_test(NAME SOURCES ... [DRIVERS ...]) is lamina_add_test, run over `host`, over
# DRIVERS (by default `hip` and `addressless`) and, on a GPU, over `cuda`.
function(lamina_add_layer_test name)
  if(NOT LAMINA_BUILD_TESTS)
    return()
  endif()
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;DRIVERS")
  if(NOT arg_DRIVERS)
    set(arg_DRIVERS hip addressless)
  endif()
  lamina_add_test(${name} SOURCES ${arg_SOURCES} ENVIRONMENT LAMINA_TEST_DRIVER=host)
  foreach(driver IN LISTS arg_DRIVERS)
    lamina_add_check(${name}_on_${driver} COMMAND ${name}_test
                     ENVIRONMENT LAMINA_TEST_DRIVER=${driver})
  endforeach()
  # Shared hardware queues and lazily loaded kernels would make streams wait for a stalled one.
  lamina_add_check(${name}_on_cuda COMMAND ${name}_test LABELS gpu ENVIRONMENT
    LAMINA_TEST_DRIVER=cuda CUDA_DEVICE_MAX_CONNECTIONS=32 CUDA_MODULE_LOADING=EAGER)
  set_tests_properties(${name}_on_cuda PROPERTIES RESOURCE_LOCK gpu TIMEOUT 120)
endfunction()
