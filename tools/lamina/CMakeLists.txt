find_path(LAMINA_DYGRAPHS_DIR dygraph.min.js PATH_SUFFIXES share/javascript/dygraphs
          DOC "The folder of dygraph.min.js, the chart library of `lamina replay --html`")

# Sets `variable` to the files' contents, one after another.
function(read_assets variable)
  set(text "")
  foreach(file IN LISTS ARGN)
    file(READ ${file} part)
    string(APPEND text "${part}")
  endforeach()
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ARGN})
  set(${variable} "${text}" PARENT_SCOPE)
endfunction()

read_assets(page_html page/page.html)
read_assets(page_style page/page.css)
read_assets(page_script
  page/common.js page/answer.js page/timeline.js page/address_map.js page/tables.js page/main.js)
if(LAMINA_DYGRAPHS_DIR)
  read_assets(chart_library ${LAMINA_DYGRAPHS_DIR}/dygraph.min.js)
  string(REGEX REPLACE "//# sourceMappingURL=[^\n]*" "" chart_library "${chart_library}")
else()
  message(STATUS "dygraphs (libjs-dygraphs) is missing, so `lamina replay --html` will not work")
endif()
configure_file(page_assets.hpp.in page_assets.hpp @ONLY)

add_subdirectory(run)

# No part is left unoptimised to save build time: the linker would then give its slow copies of the
# standard library's templates to the trace readers too.
add_executable(lamina_cli
  address_map.cpp advice.cpp answer.cpp frames.cpp growth.cpp info.cpp main.cpp measure.cpp page.cpp
  profile.cpp replay.cpp report_json.cpp report_text.cpp summary.cpp)
set_target_properties(lamina_cli PROPERTIES OUTPUT_NAME lamina)
target_include_directories(lamina_cli SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(lamina_cli PRIVATE
  lamina::lamina lamina_run lamina_traces CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json)
add_dependencies(lamina_cli lamina_plugins)
install(TARGETS lamina_cli)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSES-THIRD-PARTY
        DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/lamina)

if(LAMINA_BUILD_TESTS)
  add_subdirectory(tests)
endif()
