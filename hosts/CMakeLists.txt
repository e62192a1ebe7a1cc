add_subdirectory(pytorch)
