# Both GPU drivers on the simulator. lamina-cts has the cases with two processes.
set(simulated_cuda LD_LIBRARY_PATH=$<TARGET_FILE_DIR:lamina_simulated_cuda>)
lamina_add_test(sharing SOURCES drivers_test.cpp peers_test.cpp
  LIBRARIES lamina_sim_control ENVIRONMENT ${simulated_cuda})
add_dependencies(sharing_test lamina_simulated_cuda)

set(cases lamina-cts --gtest_filter=R10* --gtest_brief=1)
foreach(chain cuda+arena cuda+arena:mode=slabs)
  lamina_add_check(sharing.${chain} COMMAND ${cases} --chain ${chain}
    ENVIRONMENT ${simulated_cuda} LAMINA_SIM_CHECK_LEAKS=1)
endforeach()
foreach(version 60342134 60443484 70051831)
  lamina_add_check(sharing.hip_${version} COMMAND ${cases} --chain hip+arena:mode=pages
    ENVIRONMENT LAMINA_SIM_VERSION=${version} LAMINA_SIM_CHECK_LEAKS=1)
endforeach()

add_executable(vulkan_import_test vulkan_import_test.cpp)
target_link_libraries(vulkan_import_test PRIVATE lamina::lamina GTest::gtest_main)
lamina_compile_as_test(vulkan_import_test)
set_target_properties(vulkan_import_test PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

function(lamina_add_vulkan_import driver)
  lamina_add_gpu_check(vulkan_to_${driver}
    COMMAND $<TARGET_FILE:vulkan_import_test> --gtest_filter=*/${driver} ENVIRONMENT ${ARGN})
  set_tests_properties(gpu.vulkan_to_${driver} PROPERTIES SKIP_REGULAR_EXPRESSION "SKIPPED")
endfunction()
lamina_add_vulkan_import(cuda)
if(TARGET lamina_hip_over_cuda)
  lamina_add_vulkan_import(hip LAMINA_HIP_LIBRARY=$<TARGET_FILE:lamina_hip_over_cuda>)
endif()
