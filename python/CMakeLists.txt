if(NOT SKBUILD)
  find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)
  # Each makes its own environment under ~/.cache/lamina.
  foreach(part package git torch)
    lamina_add_check(python.${part} LABELS extended
      COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check.sh ${part}
      ENVIRONMENT PYTHON=${Python3_EXECUTABLE} CMAKE=${CMAKE_COMMAND} CC=${CMAKE_C_COMPILER}
                  CXX=${CMAKE_CXX_COMPILER} WERROR=${LAMINA_WERROR}
                  WITH_PAGE=$<BOOL:${LAMINA_DYGRAPHS_DIR}>)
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
                                       C_STANDARD 11 C_EXTENSIONS ON)
add_dependencies(_core lamina_plugins)
install(TARGETS _core LIBRARY DESTINATION .)
# As source, since it is compiled against the user's own PyTorch.
install(DIRECTORY ${PROJECT_SOURCE_DIR}/hosts/pytorch/ DESTINATION torch/native
        FILES_MATCHING PATTERN *.cpp PATTERN *.hpp PATTERN tests EXCLUDE)

include(Libraries.cmake)
add_subdirectory(${PROJECT_SOURCE_DIR}/tools/trace tools/trace)
add_subdirectory(${PROJECT_SOURCE_DIR}/tools/lamina tools/lamina)
add_dependencies(_core lamina_cli)
if(TARGET lamina_run_alone)
  add_dependencies(_core lamina_run_alone)
endif()
