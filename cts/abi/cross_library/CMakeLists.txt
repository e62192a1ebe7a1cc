lamina_add_plugin(short-table TEST_ONLY SOURCES short_table.c)
lamina_add_plugin(long-table TEST_ONLY SOURCES long_table.c)

set(limit_copy ${CMAKE_CURRENT_BINARY_DIR}/lamina-limit.so)
add_custom_command(OUTPUT ${limit_copy} DEPENDS lamina_plugin_limit
  COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_FILE:lamina_plugin_limit> ${limit_copy})
lamina_add_test(cross_library SOURCES cross_library_test.cpp ${limit_copy} LIBRARIES ${CMAKE_DL_LIBS})
target_compile_definitions(cross_library_test PRIVATE
  LIMIT="$<TARGET_FILE:lamina_plugin_limit>" LIMIT_COPY="${limit_copy}"
  DEBUG_LAYER="$<TARGET_FILE:lamina_plugin_debug>")

lamina_add_check(cross_library.layers_in_c
  COMMAND lamina-cts --chain host+short-table+long-table+align --gtest_brief=1)

# It builds plugins of its own, which a sanitizer's or a coverage build could not load.
if(NOT LAMINA_SANITIZE AND NOT LAMINA_COVERAGE)
  lamina_add_check(cross_library.mixed_compilers LABELS extended
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/mixed_compilers.sh ${CMAKE_COMMAND} ${PROJECT_SOURCE_DIR}
            ${CMAKE_CURRENT_BINARY_DIR}/mixed $<TARGET_FILE:lamina-cts>)
endif()
