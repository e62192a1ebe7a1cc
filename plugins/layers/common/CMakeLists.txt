add_library(lamina_layers_common INTERFACE)
target_include_directories(lamina_layers_common INTERFACE ..)

include(LayerTest.cmake)
