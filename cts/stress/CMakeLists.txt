add_subdirectory(faults)
add_subdirectory(fuzz)
add_subdirectory(model)
add_subdirectory(soak)
