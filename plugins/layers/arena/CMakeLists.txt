lamina_add_plugin(arena SOURCES arena.cpp page_pool.cpp paged_heap.cpp slab_heap.cpp space.cpp
  LIBRARIES lamina_layers_common)

lamina_add_layer_test(arena DRIVERS hip SOURCES arena_test.cpp hold_test.cpp)
