add_subdirectory(trace)
add_subdirectory(lamina)
add_subdirectory(lamina/run)
add_subdirectory(bench)
