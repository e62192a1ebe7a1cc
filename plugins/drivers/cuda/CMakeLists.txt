lamina_add_plugin(cuda SOURCES cuda.cpp LIBRARIES lamina_gpu)

if(NOT LAMINA_BUILD_TESTS)
  return()
endif()

set(simulated_cuda LD_LIBRARY_PATH=$<TARGET_FILE_DIR:lamina_simulated_cuda>)
lamina_add_test(cuda SOURCES cuda_test.cpp LIBRARIES lamina_sim_control
  ENVIRONMENT ${simulated_cuda})
add_dependencies(cuda_test lamina_simulated_cuda)
