if(NOT SKBUILD)
  find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)
  # Each makes its own environment under ~/.cache/lamina.
  foreach(part package git torch)
    lamina_add_check(python.${part} LABELS extended
      COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check.sh ${part} ENVIRONMENT PYTHON=${Python3_EXECUTABLE})
    set_tests_properties(python.${part} PROPERTIES RESOURCE_LOCK python_environment)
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

# The libraries that build_backend.py had pip fetch are on Python's path.
execute_process(COMMAND ${Python_EXECUTABLE} -c "import sys; print(*sys.path, sep=';', end='')"
                OUTPUT_VARIABLE python_path COMMAND_ERROR_IS_FATAL ANY)
list(REMOVE_DUPLICATES python_path)
foreach(folder IN LISTS python_path)
  if(EXISTS ${folder}/cmeel.prefix)
    list(APPEND CMAKE_PREFIX_PATH ${folder}/cmeel.prefix)
    list(APPEND CMAKE_LIBRARY_PATH ${folder}/cmeel.prefix/lib64)
  endif()
  if(EXISTS ${folder}/nlohmann_json/include AND NOT TARGET nlohmann_json::nlohmann_json)
    add_library(nlohmann_json::nlohmann_json INTERFACE IMPORTED)
    target_include_directories(nlohmann_json::nlohmann_json INTERFACE ${folder}/nlohmann_json/include)
    file(TOUCH ${CMAKE_FIND_PACKAGE_REDIRECTS_DIR}/nlohmann_json-config.cmake)
  endif()
  if(EXISTS ${folder}/dygraphs/assets/dygraph-combined.js)
    set(LAMINA_DYGRAPHS_DIR ${CMAKE_CURRENT_BINARY_DIR})
    configure_file(${folder}/dygraphs/assets/dygraph-combined.js dygraph.min.js COPYONLY)
  endif()
endforeach()

# The command carries its libraries, so that the wheel needs only libc and the C++ runtime.
set(ZLIB_USE_STATIC_LIBS ON)
add_compile_definitions(FMT_HEADER_ONLY)
add_link_options(LINKER:--as-needed)
foreach(folder trace lamina lamina/run)
  add_subdirectory(${PROJECT_SOURCE_DIR}/tools/${folder} tools/${folder})
endforeach()
add_dependencies(_core lamina_cli)
# The zlib from PyPI is not position-independent.
if(ZLIB_LIBRARY_RELEASE MATCHES "/cmeel[.]prefix/")
  target_link_options(lamina_cli PRIVATE -no-pie)
endif()
