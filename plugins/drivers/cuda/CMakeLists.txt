lamina_add_plugin(cuda SOURCES cuda.cpp scan.cpp LIBRARIES lamina_gpu)
file(READ scan.ptx scan_ptx)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS scan.ptx)
configure_file(scan_ptx.hpp.in generated/scan_ptx.hpp @ONLY)
target_include_directories(lamina_plugin_cuda PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)

if(NOT LAMINA_BUILD_TESTS)
  return()
endif()

set(simulated_cuda LD_LIBRARY_PATH=$<TARGET_FILE_DIR:lamina_simulated_cuda>)
lamina_add_test(cuda SOURCES cuda_test.cpp LIBRARIES lamina_sim_control
  ENVIRONMENT ${simulated_cuda})
add_dependencies(cuda_test lamina_simulated_cuda)

find_package(CUDAToolkit 12 QUIET)
if(CUDAToolkit_FOUND)
  lamina_add_check(cuda_scan_ptx COMMAND ${CUDAToolkit_BIN_DIR}/ptxas --warning-as-error
    --gpu-name sm_90 --output-file scan.cubin ${CMAKE_CURRENT_SOURCE_DIR}/scan.ptx)
endif()
