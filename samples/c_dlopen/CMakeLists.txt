add_executable(c_dlopen c_dlopen.c)
target_link_libraries(c_dlopen PRIVATE lamina::driver_api ${CMAKE_DL_LIBS})
lamina_prepare_host(c_dlopen)
set_target_properties(c_dlopen PROPERTIES BUILD_RPATH $<TARGET_FILE_DIR:lamina>)
lamina_add_check(sample.c_dlopen COMMAND c_dlopen $<TARGET_FILE:lamina>)
if(NOT LAMINA_SANITIZE) # whose own dlopen ignores the program's search path
  lamina_add_check(sample.c_dlopen.by_name COMMAND c_dlopen)
endif()
