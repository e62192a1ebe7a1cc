foreach(hip 6.1 7.1)
  lamina_add_check(hip_headers.${hip} LABELS extended
    COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/check.py --compiler ${CMAKE_CXX_COMPILER} ${hip})
endforeach()

find_package(CUDAToolkit 12 QUIET)
if(CUDAToolkit_FOUND)
  add_executable(cuda_headers_test cuda_driver.cpp)
  target_include_directories(cuda_headers_test PRIVATE
    ${PROJECT_SOURCE_DIR}/plugins/drivers ${PROJECT_SOURCE_DIR}/plugins/drivers/common)
  target_include_directories(cuda_headers_test SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  target_link_libraries(cuda_headers_test PRIVATE lamina::driver_api)
  set_target_properties(cuda_headers_test PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  lamina_add_check(cuda_headers COMMAND cuda_headers_test)
endif()
