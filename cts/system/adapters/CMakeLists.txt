lamina_add_test(adapters SOURCES address_table_test.cpp pmr_test.cpp)

find_package(CUDAToolkit 12.2 QUIET)
find_path(LAMINA_CCCL_DIR cuda/memory_resource HINTS ${CUDAToolkit_INCLUDE_DIRS} PATH_SUFFIXES cccl)
if(NOT CUDAToolkit_NVCC_EXECUTABLE OR NOT LAMINA_CCCL_DIR)
  message(STATUS "No CUDA toolkit: leaving out the tests of the Thrust and libcudacxx adapters")
  return()
endif()
set(experimental LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE)
target_sources(adapters_test PRIVATE cccl_test.cpp)
# Thrust's references dereference a null pointer to find their system's type.
set_source_files_properties(cccl_test.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=null)
target_include_directories(adapters_test SYSTEM PRIVATE
  ${LAMINA_CCCL_DIR} ${CUDAToolkit_INCLUDE_DIRS})
target_compile_definitions(adapters_test PRIVATE
  ${experimental} THRUST_DEVICE_SYSTEM=THRUST_DEVICE_SYSTEM_CPP)

# Compiled only where it can run, because that takes long.
lamina_add_check(gpu.adapters LABELS gpu
  COMMAND lamina_with_gpu ${CUDAToolkit_NVCC_EXECUTABLE} --run -std=c++20 -arch=native
          -allow-unsupported-compiler -D${experimental} -I${PROJECT_SOURCE_DIR}/driver_api/include
          ${CMAKE_CURRENT_SOURCE_DIR}/on_gpu.cu -L$<TARGET_FILE_DIR:lamina> -llamina
          -Xlinker -rpath=$<TARGET_FILE_DIR:lamina> -o ${PROJECT_BINARY_DIR}/tests/adapters_on_gpu)

set(LAMINA_RMM_DIR "" CACHE PATH "A folder with RMM's wheels installed, to test its adapter")
if(LAMINA_RMM_DIR)
  lamina_add_test(rmm_adapter SOURCES rmm_test.cpp LIBRARIES
    ${LAMINA_RMM_DIR}/librmm/lib64/librmm.so ${LAMINA_RMM_DIR}/rapids_logger/lib64/librapids_logger.so)
  # RMM brings the CCCL that it needs, which must come before the toolkit's.
  target_include_directories(rmm_adapter_test SYSTEM PRIVATE ${LAMINA_RMM_DIR}/librmm/include
    ${LAMINA_RMM_DIR}/librmm/include/rapids ${CUDAToolkit_INCLUDE_DIRS})
endif()
