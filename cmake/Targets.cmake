# Build settings, and the kinds of target that the tree is made of.
include(GNUInstallDirs)
include(${PROJECT_SOURCE_DIR}/driver_api/Plugin.cmake)
find_package(Threads REQUIRED)

set(CMAKE_C_STANDARD 99)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
# A target's files share heavy headers, so they compile several times faster as one unit.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
endif()
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

# The build tree has the layout of an installed one.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set(CMAKE_INSTALL_RPATH "$ORIGIN/${bin_to_lib}")
set(LAMINA_PLUGIN_DIR ${PROJECT_BINARY_DIR}/lib/lamina)
set(LAMINA_TEST_PLUGIN_DIR ${PROJECT_BINARY_DIR}/lib/lamina-test)
set(LAMINA_SIMULATOR ${PROJECT_BINARY_DIR}/lib/liblamina-hip-sim.so)

# Zeroed fields are defaults throughout the ABI, so partial initialisers are intended.
add_compile_options(
  "$<$<COMPILE_LANGUAGE:C,CXX>:-Wall;-Wextra;-Wpedantic;-Wno-missing-field-initializers>")
set(CMAKE_COMPILE_WARNING_AS_ERROR ${LAMINA_WERROR})
if(LAMINA_SANITIZE)
  add_compile_options(-fsanitize=${LAMINA_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${LAMINA_SANITIZE})
endif()
if(LAMINA_COVERAGE)
  add_compile_options(--coverage -fprofile-update=atomic)
  add_link_options(--coverage)
endif()

if(LAMINA_BUILD_TESTS)
  enable_testing()
  find_package(GTest REQUIRED)
  # Parsing these is half of the time that a test takes to compile, so it is done once.
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/test_headers.cpp CONTENT "")
  add_executable(lamina_test_headers EXCLUDE_FROM_ALL ${PROJECT_BINARY_DIR}/test_headers.cpp)
  target_link_libraries(lamina_test_headers PRIVATE GTest::gmock_main)
  target_compile_options(lamina_test_headers PRIVATE -O0)
  target_precompile_headers(lamina_test_headers PRIVATE <gmock/gmock.h> <condition_variable>
                            <filesystem> <fstream> <future> <random> <span> <thread>)
endif()

# Builds everything that a chain may load at run time.
add_custom_target(lamina_plugins)

# For liblamina.so and the plugins, which need no search path and leave no symbol to their host.
function(lamina_stand_alone target)
  set_target_properties(${target} PROPERTIES INSTALL_RPATH "")
  if(NOT LAMINA_SANITIZE)
    target_link_options(${target} PRIVATE "LINKER:--no-undefined")
  endif()
endfunction()

# lamina_add_plugin(NAME [TEST_ONLY] SOURCES ... [LIBRARIES ...]) makes target lamina_plugin_NAME.
function(lamina_add_plugin name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "TEST_ONLY" "" "SOURCES;LIBRARIES")
  set(target lamina_plugin_${name})
  lamina_plugin_library(${name} ${arg_SOURCES})
  target_link_libraries(${target} PRIVATE Threads::Threads ${arg_LIBRARIES})
  lamina_stand_alone(${target})
  add_dependencies(lamina_plugins ${target})
  if(arg_TEST_ONLY)
    set_target_properties(${target} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${LAMINA_TEST_PLUGIN_DIR})
  else()
    set_target_properties(${target} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${LAMINA_PLUGIN_DIR})
    install(TARGETS ${target} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/lamina)
    set_property(GLOBAL APPEND PROPERTY LAMINA_INSTALLED_PLUGINS $<TARGET_FILE:${target}>)
  endif()
endfunction()

# lamina_add_check(NAME COMMAND ... [LABELS ...] [ENVIRONMENT ...]) registers a command with CTest.
# It finds the test plugins by name, and `hip` is the simulator. Exit status 77 is a skip.
# Labels: `gpu` needs a real card; `extended` is left out of `./dev test`.
function(lamina_add_check name)
  if(NOT LAMINA_BUILD_TESTS)
    return()
  endif()
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "COMMAND;LABELS;ENVIRONMENT")
  add_test(NAME ${name} COMMAND ${arg_COMMAND})
  set(environment LAMINA_PLUGIN_PATH=${LAMINA_TEST_PLUGIN_DIR}
                  LAMINA_HIP_LIBRARY=${LAMINA_SIMULATOR} ${arg_ENVIRONMENT})
  # Clang 14's sanitizers guess the bounds of a dlopened library's thread-local storage from the
  # heap bytes before it, and now and then crash on the guess. They see that storage through
  # malloc anyway. The option is appended, so that a check's own options cannot replace it.
  set(sanitizer_options ASAN_OPTIONS TSAN_OPTIONS)
  list(TRANSFORM sanitizer_options APPEND =path_list_append:intercept_tls_get_addr=0)
  set_tests_properties(${name} PROPERTIES
    ENVIRONMENT "${environment}" ENVIRONMENT_MODIFICATION "${sanitizer_options}"
    LABELS "${arg_LABELS}" SKIP_RETURN_CODE 77 TIMEOUT 600)
endfunction()

# For a program that uses GoogleTest. Optimising it would triple its compile time and gain nothing.
function(lamina_compile_as_test target)
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O0>)
  target_precompile_headers(${target} REUSE_FROM lamina_test_headers)
endfunction()

# lamina_add_test(NAME SOURCES ... [LIBRARIES ...] [LABELS ...] [ENVIRONMENT ...]) makes and
# registers the GoogleTest program tests/NAME_test.
function(lamina_add_test name)
  if(NOT LAMINA_BUILD_TESTS)
    return()
  endif()
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES;LABELS;ENVIRONMENT")
  set(target ${name}_test)
  add_executable(${target} ${arg_SOURCES})
  target_link_libraries(${target} PRIVATE
    lamina::lamina lamina_test_support GTest::gmock_main ${arg_LIBRARIES})
  lamina_compile_as_test(${target})
  set_target_properties(${target} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  add_dependencies(${target} lamina_plugins)
  lamina_add_check(${name} COMMAND ${target} LABELS ${arg_LABELS} ENVIRONMENT ${arg_ENVIRONMENT})
endfunction()

# For a host that may be all C. An instrumented liblamina.so expects the program to hold the
# sanitizers' C++ runtime.
function(lamina_prepare_host target)
  add_dependencies(${target} lamina lamina_plugins)
  if(LAMINA_SANITIZE)
    set_target_properties(${target} PROPERTIES LINKER_LANGUAGE CXX)
  endif()
endfunction()

# lamina_add_sample(NAME SOURCE...) makes the host program bin/NAME.
function(lamina_add_sample name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE lamina::lamina)
  lamina_prepare_host(${name})
endfunction()
