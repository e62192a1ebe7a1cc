add_subdirectory(intercept)
add_subdirectory(pytorch)
