find_package(Python3 3.10 QUIET COMPONENTS Interpreter)
if(Python3_FOUND)
  lamina_add_check(includes
    COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/check_includes.py ${PROJECT_SOURCE_DIR})
  lamina_add_check(includes.planted_faults
    COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/test_check_includes.py)
endif()
