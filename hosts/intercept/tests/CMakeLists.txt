lamina_add_test(intercept SOURCES cuda_test.cpp hip_test.cpp main.cpp
  LIBRARIES lamina_preload lamina_sim_control
  ENVIRONMENT LD_LIBRARY_PATH=$<TARGET_FILE_DIR:lamina_simulated_cuda> GTEST_BRIEF=1)
target_compile_definitions(intercept_test PRIVATE
  LAMINA_INTERCEPT_LIBRARY="$<TARGET_FILE:lamina_intercept>")
add_dependencies(intercept_test lamina_intercept lamina_simulated_cuda)

# A sanitizer's runtime does not start beneath the dynamic linker's auditor.
if(LAMINA_SANITIZE)
  return()
endif()

add_executable(hip_program hip_program.c)
target_compile_definitions(hip_program PRIVATE _GNU_SOURCE)
target_link_libraries(hip_program PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(hip_program PROPERTIES
  ENABLE_EXPORTS ON RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

# The two variables are enough, without the command.
set(preload $<TARGET_FILE:lamina_preload>)
foreach(way dlsym proc-address)
  lamina_add_check(intercept.by_${way} COMMAND hip_program exhaust ${way}
    ENVIRONMENT LD_PRELOAD=${preload} LD_AUDIT=${preload} LAMINA_CHAIN=hip+limit:64mib+arena)
  set_tests_properties(intercept.by_${way} PROPERTIES
    PASS_REGULAR_EXPRESSION "64 MiB free, 2 blocks, code 2")
endforeach()

if(NOT LAMINA_BUILD_TOOLS)
  return()
endif()

find_package(Python3 REQUIRED COMPONENTS Interpreter)
set(unittest ${Python3_EXECUTABLE} -B -m unittest)
set(environment PYTHONPATH=${CMAKE_CURRENT_SOURCE_DIR} LAMINA_BUILD=${PROJECT_BINARY_DIR}
                CC=${CMAKE_C_COMPILER} PYTHON=${Python3_EXECUTABLE})
lamina_add_check(intercept.programs ENVIRONMENT ${environment}
  COMMAND ${unittest} test_programs.HipProgram test_programs.Neighbours)

# `lamina run` comes before `on-rocm` here, so that it is the program that gets the runtime's loader.
if(TARGET lamina_kfd)
  foreach(runtime 6.3 6.4 7)
    lamina_add_check(rocm.${runtime}.intercept LABELS rocm
      COMMAND ${unittest} test_programs.HipProgram ENVIRONMENT ${environment} LAMINA_ROCM=${runtime})
  endforeach()
  lamina_add_check(rocm.6.3.iree LABELS rocm
    COMMAND ${unittest} test_programs.IreeOnRocm ENVIRONMENT ${environment} LAMINA_ROCM=6.3)
endif()

find_package(CUDAToolkit 12.5 QUIET)
if(TARGET CUDA::cudart_static AND CUDAToolkit_NVCC_EXECUTABLE)
  # A plain command, since enabling the CUDA language fails with a host compiler that nvcc dislikes.
  add_custom_command(OUTPUT cuda_program.o DEPENDS cuda_program.cu
    COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -c -arch=sm_75 -allow-unsupported-compiler
            -Xcompiler=-fPIC -o cuda_program.o ${CMAKE_CURRENT_SOURCE_DIR}/cuda_program.cu)
  add_executable(cuda_program cuda_program.o)
  target_link_libraries(cuda_program PRIVATE CUDA::cudart_static)
  set_target_properties(cuda_program PROPERTIES
    LINKER_LANGUAGE CXX RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  lamina_add_gpu_check(intercept ENVIRONMENT ${environment}
    COMMAND ${unittest} test_programs.CudaProgram)
endif()
lamina_add_gpu_check(iree ENVIRONMENT ${environment} COMMAND ${unittest} test_programs.IreeOnCuda)
