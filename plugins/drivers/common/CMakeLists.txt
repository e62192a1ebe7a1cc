add_subdirectory(gpu)
add_subdirectory(host_streams)
