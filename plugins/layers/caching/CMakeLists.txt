lamina_add_plugin(caching SOURCES caching.cpp pool_spec.cpp LIBRARIES lamina_layers_common)

lamina_add_layer_test(caching SOURCES caching_test.cpp)
