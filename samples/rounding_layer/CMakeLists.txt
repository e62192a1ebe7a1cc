lamina_add_plugin(rounding TEST_ONLY SOURCES rounding.cpp)

foreach(chain host+rounding hip+arena+rounding+debug addressless+rounding+arena)
  lamina_add_check(sample.${chain} COMMAND lamina-cts --chain ${chain} --gtest_brief=1)
endforeach()
