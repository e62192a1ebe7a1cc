file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(lamina_simulated_cuda SHARED ${sources})
# The real library does not call its own exports through the PLT.
target_link_options(lamina_simulated_cuda PRIVATE LINKER:-Bsymbolic-functions)
target_compile_definitions(lamina_simulated_cuda PRIVATE LAMINA_SIMULATOR="${LAMINA_SIMULATOR}")
target_link_libraries(lamina_simulated_cuda PRIVATE lamina::driver_api lamina_sim_control)
set_target_properties(lamina_simulated_cuda PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 CXX_VISIBILITY_PRESET default
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/simulated-cuda)
