add_executable(lamina-soak soak.cpp)
target_link_libraries(lamina-soak PRIVATE lamina::lamina lamina_test_support)
add_dependencies(lamina-soak lamina_plugins)

lamina_add_check(soak.brief COMMAND lamina-soak --chain host+arena --calls 100000)
lamina_add_check(soak.notices_overlap COMMAND lamina-soak --chain host+bad-overlap --calls 100000)
set_tests_properties(soak.notices_overlap PROPERTIES PASS_REGULAR_EXPRESSION "lost its contents")
