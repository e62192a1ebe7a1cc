lamina_add_plugin(mempool SOURCES mempool.cpp)
lamina_add_test(mempool SOURCES mempool_test.cpp LIBRARIES lamina_sim_control)
