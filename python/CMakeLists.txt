if(NOT SKBUILD)
  find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)
  # Each makes its own environment under ~/.cache/lamina.
  foreach(part package git torch)
    lamina_add_check(python.${part} LABELS extended
      COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check.sh ${part} ENVIRONMENT PYTHON=${Python3_EXECUTABLE})
    set_tests_properties(python.${part} PROPERTIES RESOURCE_LOCK python_environment PROCESSORS 2)
  endforeach()
  return()
endif()

# The rest builds the wheel, whose package folder is the installation prefix.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS native/*.c native/*.cpp)
nanobind_add_module(_core NB_STATIC NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(_core PRIVATE lamina::lamina)
set_target_properties(_core PROPERTIES INSTALL_RPATH "$ORIGIN/${CMAKE_INSTALL_LIBDIR}"
                                       UNITY_BUILD ON C_STANDARD 11 C_EXTENSIONS ON)
add_dependencies(_core lamina_plugins)
install(TARGETS _core LIBRARY DESTINATION .)
# As source, since it is compiled against the user's own PyTorch.
install(DIRECTORY ${PROJECT_SOURCE_DIR}/hosts/pytorch/ DESTINATION torch/native
        FILES_MATCHING PATTERN *.cpp PATTERN *.hpp PATTERN tests EXCLUDE)

add_subdirectory(${PROJECT_SOURCE_DIR}/tools/lamina/run tools/run)
add_dependencies(_core lamina_run_alone)

# The command carries its libraries, so that the wheel needs only libc and the C++ runtime.
set(ZLIB_USE_STATIC_LIBS ON)
set(missing "")
foreach(library CLI11 fmt nlohmann_json ZLIB)
  find_package(${library} QUIET)
  if(NOT ${library}_FOUND)
    list(APPEND missing ${library})
  endif()
endforeach()
if(missing)
  message(WARNING "Leaving `lamina info` and `lamina replay` out of the wheel; missing: ${missing}")
  return()
endif()
add_compile_definitions(FMT_HEADER_ONLY)
add_link_options(LINKER:--as-needed)
add_subdirectory(${PROJECT_SOURCE_DIR}/tools/trace tools/trace)
add_subdirectory(${PROJECT_SOURCE_DIR}/tools/lamina tools/lamina)
target_link_libraries(lamina_cli PRIVATE lamina_run)
add_dependencies(_core lamina_cli)
