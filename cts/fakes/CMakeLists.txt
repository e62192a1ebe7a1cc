add_subdirectory(hip)
add_subdirectory(cuda)
add_subdirectory(hip_over_cuda)
add_subdirectory(vulkan)
