set(cts $<TARGET_FILE:lamina-cts> --patience=3000 --gtest_brief=1)
lamina_add_gpu_check(cuda+trace COMMAND ${cts} --chain cuda+trace:file=/dev/null)
foreach(chain cuda cuda+arena cuda+arena:mode=slabs cuda+caching cuda+debug cuda+limit:1gib
              cuda+mempool cuda+mempool+caching+debug cuda+mempool+debug+caching
              cuda+mempool+caching+debug+caching cuda+arena+debug cuda+arena+spill
              cuda+region+arena)
  lamina_add_gpu_check(${chain} COMMAND ${cts} --chain ${chain})
endforeach()

if(TARGET cuda_kernel)
  lamina_add_gpu_check(sample.cuda_kernel COMMAND $<TARGET_FILE:cuda_kernel>)
endif()

# The same plugin without a card, over the simulator.
set(simulated_cuda LD_LIBRARY_PATH=$<TARGET_FILE_DIR:lamina_simulated_cuda> LAMINA_SIM_CHECK_LEAKS=1)
lamina_add_check(cts.cuda+mempool COMMAND ${cts} --chain cuda+mempool ENVIRONMENT ${simulated_cuda})

find_package(CUDAToolkit 12.2 QUIET)
if(NOT TARGET CUDA::cuda_driver OR NOT CUDAToolkit_NVCC_EXECUTABLE)
  message(STATUS "No CUDA toolkit: leaving out the GPU tests that run kernels or HIP over CUDA")
  return()
endif()

foreach(chain hip hip+mempool hip+arena:mode=pages)
  lamina_add_gpu_check(over_cuda.${chain} COMMAND ${cts} --chain ${chain}
    ENVIRONMENT LAMINA_HIP_LIBRARY=$<TARGET_FILE:lamina_hip_over_cuda>)
endforeach()
lamina_add_check(cts.hip_over_cuda COMMAND ${cts} --chain hip+mempool
  ENVIRONMENT ${simulated_cuda} LAMINA_HIP_LIBRARY=$<TARGET_FILE:lamina_hip_over_cuda>)

# The tests load the kernels through the driver's API, so they need no CUDA library to start.
set(kernels ${PROJECT_BINARY_DIR}/tests/kernels.fatbin)
add_custom_command(OUTPUT ${kernels} DEPENDS kernels.cu
  COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -fatbin -arch=all-major -Wno-deprecated-gpu-targets
          -allow-unsupported-compiler -o ${kernels} ${CMAKE_CURRENT_SOURCE_DIR}/kernels.cu)
add_executable(card_test
  capture_test.cpp card.cpp churn_test.cpp driver_test.cpp overrun_test.cpp ${kernels})
target_include_directories(card_test SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(card_test PRIVATE lamina::lamina lamina_test_support GTest::gtest_main)
lamina_compile_as_test(card_test)
set_target_properties(card_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
lamina_add_gpu_check(card COMMAND $<TARGET_FILE:card_test> ENVIRONMENT LAMINA_CHAIN=cuda+arena)
