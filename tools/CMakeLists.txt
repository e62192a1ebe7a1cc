add_subdirectory(trace)
add_subdirectory(lamina)
add_subdirectory(bench)
