lamina_add_plugin(region LIBRARIES lamina_layers_common
  SOURCES control.cpp host_copies.cpp migration.cpp page_table.cpp region.cpp store.cpp)

lamina_add_layer_test(region SOURCES region_test.cpp)
