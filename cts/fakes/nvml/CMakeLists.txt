add_library(lamina_simulated_nvml SHARED simulated_nvml.cpp)
set_target_properties(lamina_simulated_nvml PROPERTIES
  OUTPUT_NAME nvidia-ml SOVERSION 1 CXX_VISIBILITY_PRESET default
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/simulated-cuda)
