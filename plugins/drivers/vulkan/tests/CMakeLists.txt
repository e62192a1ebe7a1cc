find_package(Vulkan QUIET)
if(NOT Vulkan_FOUND)
  return()
endif()

add_executable(vulkan_test adoption_test.cpp discrete_test.cpp driver_test.cpp)
target_link_libraries(vulkan_test PRIVATE
  lamina::lamina lamina_test_support GTest::gmock_main Vulkan::Vulkan)
target_include_directories(vulkan_test PRIVATE ${PROJECT_SOURCE_DIR}/cts/fakes/vulkan)
lamina_compile_as_test(vulkan_test)
set_target_properties(vulkan_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_dependencies(vulkan_test lamina_plugins lamina_vulkan_discrete)

set(test $<TARGET_FILE:vulkan_test> --gtest_brief=1)
lamina_add_lavapipe_check(driver COMMAND ${test} --gtest_filter=Driver.*:Adoption.*)
lamina_add_lavapipe_check(discrete.driver DISCRETE
  COMMAND ${test} --gtest_filter=Driver.*:Discrete.*)
lamina_add_lavapipe_check(discrete.sharing DISCRETE ENVIRONMENT LAMINA_DISCRETE_VARIANT=sharing
  COMMAND ${test} --gtest_filter=Driver.*:Sharing.*)
lamina_add_lavapipe_check(discrete.awkward DISCRETE ENVIRONMENT LAMINA_DISCRETE_VARIANT=awkward
  COMMAND ${test} --gtest_filter=Awkward.*)
lamina_add_lavapipe_check(discrete.refusing DISCRETE ENVIRONMENT LAMINA_DISCRETE_VARIANT=refusing
  COMMAND ${test} --gtest_filter=Refusing.*)
lamina_add_gpu_check(vulkan.driver COMMAND ${test} --gtest_filter=Driver.*:Adoption.*)
# Silence means something only if a misuse breaks it.
lamina_add_lavapipe_check(validation_is_on
  COMMAND --expect-complaint ${test} --gtest_filter=Misuse.*)
