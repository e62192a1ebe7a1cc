# What each release promised. freeze.sh records a release; docs/internals/abi.md says what may still change.
find_package(Python3 3.10 QUIET COMPONENTS Interpreter)
set(headers ${PROJECT_SOURCE_DIR}/driver_api/include)

file(GLOB c_headers CONFIGURE_DEPENDS RELATIVE ${headers}/lamina ${headers}/lamina/*.h)
foreach(header IN LISTS c_headers)
  lamina_add_check(frozen.c99.${header}
    COMMAND ${CMAKE_C_COMPILER} -std=c99 -pedantic-errors -Wall -Wextra -Wstrict-prototypes -Werror
            -fsyntax-only -I${headers} -x c ${headers}/lamina/${header})
endforeach()

# Instrumented libraries, and a trace layer that reports to Tracy, need more than the runtime.
if(NOT LAMINA_SANITIZE AND NOT LAMINA_COVERAGE AND NOT LAMINA_TRACY)
  get_property(plugins GLOBAL PROPERTY LAMINA_INSTALLED_PLUGINS)
  lamina_add_check(frozen.exports
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/exports.sh $<TARGET_FILE:lamina> ${plugins})
endif()

file(GLOB releases CONFIGURE_DEPENDS releases/*)
foreach(release IN LISTS releases)
  cmake_path(GET release FILENAME version)
  set(name frozen.${version})

  file(GLOB includes RELATIVE ${release}/include ${release}/include/lamina/*.h)
  list(TRANSFORM includes PREPEND --include=)
  # Built by its test, so that a name which has gone fails that test and not the whole build.
  lamina_add_check(${name}.layout COMMAND sh -c [["$@" -o "$0" && "$0"]] ./${name}.layout
    ${CMAKE_C_COMPILER} -I${headers} -I${release} ${includes} ${CMAKE_CURRENT_SOURCE_DIR}/layout.c)

  # These two see only the kept headers, which come first on their include paths.
  string(REPLACE . - layer old-${version})
  lamina_add_plugin(${layer} TEST_ONLY SOURCES old_layer.c)
  add_executable(${name}.host old_host.c)
  target_link_libraries(${name}.host PRIVATE lamina::lamina)
  lamina_prepare_host(${name}.host)
  foreach(target lamina_plugin_${layer} ${name}.host)
    target_include_directories(${target} BEFORE PRIVATE ${release}/include)
  endforeach()
  set_target_properties(${name}.host PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  lamina_add_check(${name}.host COMMAND ${name}.host
    ENVIRONMENT LAMINA_CHAIN=host+limit:64mib+${layer}+arena)
  lamina_add_check(${name}.layer
    COMMAND lamina-cts --chain host+${layer}+arena+${layer} --gtest_brief=1)

  if(Python3_FOUND)
    lamina_add_check(${name}.abidiff LABELS extended
      COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/abi.py compare ${release} ${headers})
    lamina_add_check(${name}.planted_changes LABELS extended
      COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/planted_changes.sh ${Python3_EXECUTABLE} ${release})
  endif()

  # python/check.sh runs the third part, since it has a wheel.
  if(Python3_FOUND AND LAMINA_BUILD_TOOLS AND NOT LAMINA_SANITIZE)
    foreach(part native command)
      lamina_add_check(${name}.${part} LABELS extended
        COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/old_programs.py ${part}
                ${release} ${name}.${part} --build ${PROJECT_BINARY_DIR}
        ENVIRONMENT LD_LIBRARY_PATH=$<TARGET_FILE_DIR:lamina_simulated_cuda> CC=${CMAKE_C_COMPILER}
                    LAMINA_HAS_PAGE=$<BOOL:${LAMINA_DYGRAPHS_DIR}>)
    endforeach()
  endif()
endforeach()
