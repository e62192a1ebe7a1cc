find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)

add_subdirectory(trace)
add_subdirectory(lamina)
add_subdirectory(bench)
