add_executable(lamina-cts
  main.cpp probe.cpp conformance.cpp block_cases.cpp buffer_cases.cpp contract_cases.cpp
  exhaustion_cases.cpp lifetime_cases.cpp partner.cpp sharing_cases.cpp
  statistics_cases.cpp stream_cases.cpp)
target_link_libraries(lamina-cts PRIVATE lamina::lamina lamina_test_support GTest::gtest)
target_compile_options(lamina-cts PRIVATE -O0)
add_dependencies(lamina-cts lamina_plugins)
install(TARGETS lamina-cts)

add_subdirectory(addressless)
add_subdirectory(misbehaving)
include(Matrix.cmake)

lamina_add_check(cts.command_line COMMAND ${CMAKE_COMMAND} -DCTS=$<TARGET_FILE:lamina-cts>
  -P ${CMAKE_CURRENT_SOURCE_DIR}/command_line_test.cmake)
