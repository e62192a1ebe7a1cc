find_package(CUDAToolkit 12.2 QUIET)
if(NOT TARGET CUDA::cuda_driver)
  return()
endif()

add_library(lamina_hip_over_cuda MODULE hip_over_cuda.cpp)
target_link_libraries(lamina_hip_over_cuda PRIVATE lamina_sim_control CUDA::cuda_driver)
# Without a run path, which would lead to the toolkit's stub of libcuda.
set_target_properties(lamina_hip_over_cuda PROPERTIES
  OUTPUT_NAME amdhip64 SKIP_BUILD_RPATH ON
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/hip-over-cuda)
# The simulated libcuda matches cuda.h in layout, but not in type.
target_compile_options(lamina_hip_over_cuda PRIVATE $<$<CXX_COMPILER_ID:Clang>:-fno-sanitize=function>)
