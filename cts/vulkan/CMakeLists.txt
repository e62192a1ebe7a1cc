# lamina_add_lavapipe_check(NAME [DISCRETE] COMMAND ...) runs a command on Mesa's lavapipe, and
# fails if the validation layers say anything. DISCRETE dresses lavapipe up as a discrete card.
function(lamina_add_lavapipe_check name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "DISCRETE" "" "COMMAND;ENVIRONMENT")
  if(arg_DISCRETE)
    list(APPEND arg_ENVIRONMENT LAMINA_VULKAN_LIBRARY=$<TARGET_FILE:lamina_vulkan_discrete>)
  endif()
  lamina_add_check(vulkan.${name} LABELS extended ENVIRONMENT ${arg_ENVIRONMENT}
    COMMAND ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/on_lavapipe.sh ${arg_COMMAND})
endfunction()

# Stands in for checks that could not be built: a skip, or a failure where CI=true.
function(lamina_add_missing_vulkan_check name packages)
  lamina_add_lavapipe_check(${name} COMMAND --missing ${packages})
endfunction()

find_package(Vulkan QUIET)
if(NOT TARGET lamina_plugin_vulkan OR NOT Vulkan_FOUND)
  lamina_add_missing_vulkan_check(driver libvulkan-dev)
  return()
endif()

add_library(lamina_vulkan_discrete MODULE discrete.cpp)
target_link_libraries(lamina_vulkan_discrete PRIVATE lamina::driver_api ${CMAKE_DL_LIBS})
target_include_directories(lamina_vulkan_discrete SYSTEM PRIVATE ${Vulkan_INCLUDE_DIR})
set_target_properties(lamina_vulkan_discrete PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

add_executable(vulkan_test adoption_test.cpp discrete_test.cpp driver_test.cpp)
target_link_libraries(vulkan_test PRIVATE
  lamina::lamina lamina_test_support GTest::gmock_main Vulkan::Vulkan)
target_compile_options(vulkan_test PRIVATE -O0)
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

set(cts $<TARGET_FILE:lamina-cts> --gtest_brief=1 --chain)
foreach(spec vulkan vulkan+caching vulkan+arena vulkan+limit:1gib vulkan+debug vulkan+trace
             vulkan+mempool vulkan+limit:1gib+arena+debug+caching)
  string(REPLACE "trace" "trace:file=/dev/null" chain ${spec})
  lamina_add_lavapipe_check(cts.${spec} COMMAND ${cts} ${chain})
endforeach()
foreach(spec vulkan vulkan+arena+debug)
  lamina_add_lavapipe_check(discrete.cts.${spec} DISCRETE COMMAND ${cts} ${spec})
endforeach()
foreach(spec vulkan vulkan+arena vulkan+limit:1gib+caching+debug+trace)
  string(REPLACE "trace" "trace:file=/dev/null" chain ${spec})
  lamina_add_gpu_check(${spec} COMMAND ${cts} ${chain} --patience=3000)
endforeach()

if(TARGET lamina-vulkan-compute)
  lamina_add_lavapipe_check(sample COMMAND $<TARGET_FILE:lamina-vulkan-compute>)
  lamina_add_gpu_check(vulkan.sample COMMAND $<TARGET_FILE:lamina-vulkan-compute>)
else()
  lamina_add_missing_vulkan_check(sample glslang-tools)
endif()
