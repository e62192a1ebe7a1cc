add_library(lamina_simulated_cuda SHARED simulated_cuda.cpp)
target_compile_definitions(lamina_simulated_cuda PRIVATE LAMINA_SIMULATOR="${LAMINA_SIMULATOR}")
target_link_libraries(lamina_simulated_cuda PRIVATE lamina_sim_control)
set_target_properties(lamina_simulated_cuda PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 CXX_VISIBILITY_PRESET default
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/simulated-cuda)
