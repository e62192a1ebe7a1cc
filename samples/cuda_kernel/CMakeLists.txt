# cts/system/gpu registers the test, which needs a card.
find_package(CUDAToolkit 12.2 QUIET)
# nvcc would not instrument it.
if(LAMINA_SANITIZE OR LAMINA_COVERAGE)
  return()
endif()
if(NOT TARGET CUDA::cudart_static OR NOT CUDAToolkit_NVCC_EXECUTABLE)
  message(STATUS "No CUDA toolkit: leaving out the kernel sample")
  return()
endif()

# A plain command, since enabling the CUDA language fails with a host compiler that nvcc dislikes.
set(headers ${PROJECT_SOURCE_DIR}/driver_api/include)
add_custom_command(OUTPUT cuda_kernel.o DEPENDS cuda_kernel.cu ${headers}/lamina/lamina.h
  COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -c -arch=all-major -Wno-deprecated-gpu-targets
          -allow-unsupported-compiler -Xcompiler=-fPIC -I${headers} -o cuda_kernel.o
          ${CMAKE_CURRENT_SOURCE_DIR}/cuda_kernel.cu)
lamina_add_sample(cuda_kernel cuda_kernel.o)
set_target_properties(cuda_kernel PROPERTIES LINKER_LANGUAGE CXX)
target_link_libraries(cuda_kernel PRIVATE CUDA::cudart_static)
