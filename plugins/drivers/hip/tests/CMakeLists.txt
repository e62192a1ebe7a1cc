lamina_add_test(hip_driver
  SOURCES allocator_test.cpp chains_test.cpp failures_test.cpp pages_test.cpp pools_test.cpp
          quirks_test.cpp versions_test.cpp
  LIBRARIES lamina_sim_control)

foreach(version 52 60 63)
  lamina_add_check(hip_driver_on_${version}
    COMMAND hip_driver_test --gtest_filter=ThisBuild.*
    ENVIRONMENT LAMINA_HIP_LIBRARY=$<TARGET_FILE:lamina_hip_sim_${version}>)
endforeach()
