lamina_add_plugin(ceiling TEST_ONLY SOURCES ceiling.cpp)

lamina_add_check(sample.host+ceiling COMMAND lamina-cts --chain host+ceiling --gtest_brief=1)
