# Each check works in a temporary folder. An instrumented library would not load there.
if(LAMINA_SANITIZE OR LAMINA_COVERAGE)
  return()
endif()

set(environment SOURCE=${PROJECT_SOURCE_DIR} BUILD=${PROJECT_BINARY_DIR} CMAKE=${CMAKE_COMMAND}
  CPACK=${CMAKE_CPACK_COMMAND} CTEST=${CMAKE_CTEST_COMMAND} CC=${CMAKE_C_COMPILER}
  CXX=${CMAKE_CXX_COMPILER} CMAKE_GENERATOR=${CMAKE_GENERATOR} LIBDIR=${CMAKE_INSTALL_LIBDIR}
  BUILD_TYPE=$<CONFIG> WERROR=${LAMINA_WERROR} WITH_TOOLS=$<BOOL:${LAMINA_BUILD_TOOLS}>
  WITH_PAGE=$<BOOL:${LAMINA_DYGRAPHS_DIR}>)
foreach(way tree archive fetch_content core_alone)
  lamina_add_check(install.${way} LABELS extended
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check.sh ${way} ENVIRONMENT ${environment})
endforeach()
# Both write the build folder's install manifest.
set_tests_properties(install.tree install.archive PROPERTIES RESOURCE_LOCK install)
set_tests_properties(install.fetch_content PROPERTIES PROCESSORS 2)
