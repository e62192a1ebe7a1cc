# Runs CASE of the suite CTS over PLUGIN: it must fail with the fault, and pass without it.
function(expect fault patience status verdict)
  execute_process(
    COMMAND ${CTS} --chain host+${PLUGIN}:fault=${fault} --patience=${patience}
            --gtest_filter=${CASE} --gtest_color=no
    RESULT_VARIABLE actual OUTPUT_VARIABLE output ERROR_VARIABLE output)
  string(FIND "${output}" "${verdict} ] ${CASE}" position)
  if(NOT actual STREQUAL status OR position EQUAL -1)
    message(FATAL_ERROR
      "with fault=${fault}, expected '${verdict}' and status ${status}, got ${actual}:\n${output}")
  endif()
endfunction()

expect(true 100 1 "FAILED ")
expect(false 10000 0 "OK")
