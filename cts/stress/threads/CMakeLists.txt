lamina_add_layer_test(threads DRIVERS hip SOURCES threads_test.cpp)
