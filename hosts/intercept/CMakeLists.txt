# The libraries that serve a program's own calls to HIP and CUDA. docs/internals/interception.md
# describes them.

# This one goes into every process of a job, so it needs nothing but libc, not even a sanitizer.
add_library(lamina_preload SHARED preload/audit.c preload/entry_points.c)
set_target_properties(lamina_preload PROPERTIES OUTPUT_NAME lamina-preload)
target_compile_definitions(lamina_preload PRIVATE _GNU_SOURCE)
target_compile_options(lamina_preload PRIVATE -fno-sanitize=all)
target_include_directories(lamina_preload PRIVATE ${PROJECT_SOURCE_DIR}/driver_api/include)
target_link_libraries(lamina_preload PRIVATE ${CMAKE_DL_LIBS})
target_link_options(lamina_preload PRIVATE -fno-sanitize=all LINKER:-Bsymbolic)
lamina_seal(lamina_preload ${CMAKE_CURRENT_SOURCE_DIR}/preload/exports.map)
lamina_stand_alone(lamina_preload)

add_library(lamina_intercept MODULE
  callers.cpp cuda.cpp device.cpp devices.cpp entry.cpp hip.cpp interceptor.cpp streams.cpp)
target_link_libraries(lamina_intercept PRIVATE lamina::lamina Threads::Threads)
set_target_properties(lamina_intercept PROPERTIES OUTPUT_NAME lamina-intercept INSTALL_RPATH $ORIGIN)
lamina_seal(lamina_intercept ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
add_dependencies(lamina_intercept lamina_preload)

install(TARGETS lamina_preload lamina_intercept LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})

if(LAMINA_BUILD_TESTS)
  add_subdirectory(tests)
endif()
