lamina_add_fuzzer(chain_spec SOURCES chain_spec_fuzz.cpp CORPUS corpus/chain_spec
  DICTIONARY words.dict GUIDED_BY lamina)
lamina_add_fuzzer(caching_pools SOURCES caching_pools_fuzz.cpp CORPUS corpus/caching_pools
  DICTIONARY words.dict GUIDED_BY lamina_plugin_caching)
lamina_add_fuzzer(size SOURCES size_fuzz.cpp CORPUS corpus/size DICTIONARY words.dict)
lamina_add_fuzzer(flags SOURCES flags_fuzz.cpp CORPUS corpus/flags DICTIONARY words.dict)
