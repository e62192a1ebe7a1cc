lamina_add_plugin(limit SOURCES limit.cpp)

lamina_add_layer_test(limit SOURCES limit_test.cpp)
