# Replays TRACE, the kept log, with the command LAMINA.
execute_process(COMMAND ${LAMINA} replay ${TRACE} --chain host+arena --json
                OUTPUT_VARIABLE report COMMAND_ERROR_IS_FATAL ANY)
string(JSON allocations GET "${report}" allocations)
string(JSON peak GET "${report}" peak_live_bytes)
string(JSON failed GET "${report}" chains 0 failed_allocations)
if(NOT allocations EQUAL 4 OR NOT peak EQUAL 4194304 OR NOT failed EQUAL 0)
  message(FATAL_ERROR "Expected 4 allocations, 4 MiB live at the peak and no failure:\n${report}")
endif()
