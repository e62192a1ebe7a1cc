if(NOT LAMINA_BUILD_TOOLS)
  return()
endif()

add_executable(missing_hip_symbols missing_symbols.cpp)
target_include_directories(missing_hip_symbols PRIVATE
    ${PROJECT_SOURCE_DIR}/plugins/drivers ${PROJECT_SOURCE_DIR}/plugins/drivers/common)
target_link_libraries(missing_hip_symbols PRIVATE lamina::driver_api ${CMAKE_DL_LIBS})
set_target_properties(missing_hip_symbols PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

foreach(runtime conda-6.0.2 conda-6.3.3 apt-5)
  lamina_add_check(real_runtime.${runtime} LABELS extended
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check.sh ${runtime} $<TARGET_FILE:lamina_cli>
            $<TARGET_FILE:missing_hip_symbols>)
endforeach()
