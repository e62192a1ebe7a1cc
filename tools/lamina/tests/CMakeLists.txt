find_package(Python3 REQUIRED COMPONENTS Interpreter)
set(LAMINA_RECORDINGS_DIR ${PROJECT_SOURCE_DIR}/../shared CACHE PATH
    "A folder with traces/ and public-traces/, the recordings that are not in the repository")

function(add_command_test name)
  lamina_add_check(command.${name}
    COMMAND ${Python3_EXECUTABLE} -B -m unittest test_${name}
    ENVIRONMENT LAMINA_COMMAND=$<TARGET_FILE:lamina_cli> LAMINA_RECORDINGS=${LAMINA_RECORDINGS_DIR}
                PYTHONPATH=${CMAKE_CURRENT_SOURCE_DIR} LAMINA_HAS_PAGE=$<BOOL:${LAMINA_DYGRAPHS_DIR}>
    LABELS ${ARGN})
endfunction()

add_command_test(info)
add_command_test(replay)
add_command_test(snapshots)
add_command_test(spill)
add_command_test(verdicts)

lamina_add_sample(doomed_job doomed_job.cpp)
set_target_properties(doomed_job PROPERTIES
  ENABLE_EXPORTS ON RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_command_test(explain)
set_property(TEST command.explain APPEND PROPERTY ENVIRONMENT
  LAMINA_DOOMED_JOB=$<TARGET_FILE:doomed_job>)

if(IS_DIRECTORY ${LAMINA_RECORDINGS_DIR}/public-traces)
  add_command_test(recordings extended)
endif()
if(LAMINA_DYGRAPHS_DIR)
  add_command_test(page extended)
endif()
add_command_test(gpu gpu)

lamina_add_check(frozen.trace COMMAND ${CMAKE_COMMAND} -DLAMINA=$<TARGET_FILE:lamina_cli>
  -DTRACE=${LAMINA_FROZEN_TRACE} -P ${PROJECT_SOURCE_DIR}/cts/support/traces/replay.cmake)
