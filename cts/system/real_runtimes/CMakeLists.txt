set(two_devices LAMINA_KFD_GPUS=2 LAMINA_SIM_DEVICE_MIB=4096)
lamina_add_test(scenes SOURCES host_work_test.cpp memory_test.cpp region_test.cpp
  LIBRARIES lamina_sim_control ENVIRONMENT ${two_devices} LAMINA_SIM_VERSION=70253211)
lamina_add_check(scenes_as_6.4 COMMAND scenes_test
  ENVIRONMENT ${two_devices} LAMINA_SIM_VERSION=60443484)

if(NOT LAMINA_BUILD_TOOLS)
  return()
endif()

add_executable(missing_hip_symbols missing_symbols.cpp)
target_include_directories(missing_hip_symbols PRIVATE
    ${PROJECT_SOURCE_DIR}/plugins/drivers ${PROJECT_SOURCE_DIR}/plugins/drivers/common)
target_link_libraries(missing_hip_symbols PRIVATE lamina::driver_api ${CMAKE_DL_LIBS})
set_target_properties(missing_hip_symbols PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

foreach(runtime 5.2 6.0 6.3)
  lamina_add_check(no_device.${runtime} LABELS extended
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/no_device.sh ${runtime} $<TARGET_FILE:lamina_cli>
            $<TARGET_FILE:missing_hip_symbols>)
endforeach()

if(TARGET lamina_kfd)
  include(OnRocm.cmake)
endif()
