add_executable(lamina-cts
  main.cpp probe.cpp conformance.cpp block_cases.cpp buffer_cases.cpp contract_cases.cpp
  exhaustion_cases.cpp free_count_cases.cpp lifetime_cases.cpp partner.cpp region_cases.cpp
  sharing_cases.cpp spill_cases.cpp statistics_cases.cpp stream_cases.cpp)
target_link_libraries(lamina-cts PRIVATE lamina::lamina lamina_test_support GTest::gtest)
lamina_compile_as_test(lamina-cts)
add_dependencies(lamina-cts lamina_plugins)
install(TARGETS lamina-cts)

add_subdirectory(addressless)
add_subdirectory(misbehaving)
include(Matrix.cmake)

lamina_add_check(cts.command_line COMMAND ${CMAKE_COMMAND} -DCTS=$<TARGET_FILE:lamina-cts>
  -P ${CMAKE_CURRENT_SOURCE_DIR}/command_line_test.cmake)

# The simulator's fault 2 makes a released page stay in use, which only the device's count shows.
lamina_add_check(cts.notices_lost_memory ENVIRONMENT LAMINA_SIM_FAULTS=2
  COMMAND lamina-cts --chain hip+arena:mode=pages --exclusive --gtest_filter=R4FreeCount.*)
set_tests_properties(cts.notices_lost_memory PROPERTIES PASS_REGULAR_EXPRESSION
  "after a trim, the device has lost.*after exports of type [0-9]+, the device has lost")
