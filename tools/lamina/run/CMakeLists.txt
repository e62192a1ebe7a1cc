add_library(lamina_run STATIC environment.cpp program.cpp run.cpp supervisor.cpp)
target_link_libraries(lamina_run PUBLIC lamina::lamina PRIVATE ${CMAKE_DL_LIBS})

# Python's start-up module, from the folder of liblamina.so.
if(SKBUILD)
  set(startup ../_startup)
else()
  set(startup lamina/_startup)
  set(module ${PROJECT_SOURCE_DIR}/python/lamina/_startup/sitecustomize.py)
  configure_file(${module} ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/${startup}/sitecustomize.py COPYONLY)
  install(FILES ${module} DESTINATION ${CMAKE_INSTALL_LIBDIR}/${startup})
endif()
target_compile_definitions(lamina_run PRIVATE LAMINA_STARTUP_FOLDER="${startup}")
add_dependencies(lamina_run lamina_intercept)

if(LAMINA_BUILD_TESTS)
  find_package(Python3 REQUIRED COMPONENTS Interpreter)
  lamina_add_check(command.run COMMAND ${Python3_EXECUTABLE} -B -m unittest test_run
    ENVIRONMENT LAMINA_COMMAND=$<TARGET_FILE:lamina_cli> CC=${CMAKE_C_COMPILER}
                PYTHONPATH=${CMAKE_CURRENT_SOURCE_DIR}/../tests)
endif()
