lamina_add_plugin(arena SOURCES
  accounting.cpp arena.cpp heap.cpp
  pages/backing.cpp pages/inspection.cpp pages/page_store.cpp pages/paged_heap.cpp
  pages/placement.cpp
  slabs/slab_heap.cpp
  LIBRARIES lamina_layers_common)
target_include_directories(lamina_plugin_arena PRIVATE .)

lamina_add_layer_test(arena DRIVERS hip SOURCES
  arena_test.cpp grace_test.cpp hold_test.cpp waste_test.cpp pages/moves_test.cpp
  pages/pages_test.cpp slabs/slabs_test.cpp)
