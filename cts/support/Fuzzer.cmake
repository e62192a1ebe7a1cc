# lamina_add_fuzzer(NAME SOURCES ... CORPUS folder [DICTIONARY file] [LIBRARIES ...] [GUIDED_BY ...])
# With Clang and ASan, makes the libFuzzer program tests/NAME_fuzz and a brief, seeded run of it.
# GUIDED_BY names the targets whose coverage steers it. Other builds only compile the sources.
function(lamina_add_fuzzer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "CORPUS;DICTIONARY" "SOURCES;LIBRARIES;GUIDED_BY")
  set(target ${name}_fuzz)
  if(NOT (CMAKE_CXX_COMPILER_ID STREQUAL "Clang" AND LAMINA_SANITIZE MATCHES "address"))
    add_library(${target} OBJECT ${arg_SOURCES})
    target_link_libraries(${target} PRIVATE lamina::lamina lamina_test_support ${arg_LIBRARIES})
    return()
  endif()

  add_executable(${target} ${arg_SOURCES})
  target_link_libraries(${target} PRIVATE lamina::lamina lamina_test_support ${arg_LIBRARIES})
  target_link_options(${target} PRIVATE -fsanitize=fuzzer)
  foreach(guide IN LISTS target arg_GUIDED_BY)
    target_compile_options(${guide} PRIVATE -fsanitize=fuzzer-no-link)
  endforeach()
  set_target_properties(${target} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  add_dependencies(${target} lamina_plugins)

  # libFuzzer adds what it finds to the first folder, so that one is in the build tree.
  set(found ${CMAKE_CURRENT_BINARY_DIR}/${name}_corpus)
  file(MAKE_DIRECTORY ${found})
  cmake_path(ABSOLUTE_PATH arg_CORPUS)
  set(flags -seed=1 -max_total_time=3 -max_len=4096 -timeout=20 -verbosity=0 -print_funcs=0
            -print_final_stats=1 -entropic=0)
  if(arg_DICTIONARY)
    cmake_path(ABSOLUTE_PATH arg_DICTIONARY)
    list(APPEND flags -dict=${arg_DICTIONARY})
  endif()
  lamina_add_check(fuzz.${name} COMMAND ${target} ${flags} ${found} ${arg_CORPUS})
endfunction()
