# Someone else's project, which finds an installed Lamina or builds the one in LAMINA_FOLDER.
cmake_minimum_required(VERSION 3.25)
project(consumer C CXX)
enable_testing()

if(LAMINA_FOLDER)
  include(FetchContent)
  FetchContent_Declare(lamina SOURCE_DIR ${LAMINA_FOLDER})
  FetchContent_MakeAvailable(lamina)
else()
  find_package(lamina 0.1 REQUIRED)
endif()

add_executable(cpp_host cpp_host.cpp)
target_compile_features(cpp_host PRIVATE cxx_std_20)
target_link_libraries(cpp_host PRIVATE lamina::lamina)
lamina_plugin_library(ceiling ceiling.cpp)

set_target_properties(cpp_host PROPERTIES INSTALL_RPATH $ORIGIN/../lib)
install(TARGETS cpp_host)
install(TARGETS lamina_plugin_ceiling DESTINATION lib/lamina)
