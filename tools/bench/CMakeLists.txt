find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(benchmark REQUIRED)

add_executable(lamina-hot-paths hot_paths.cpp)
target_link_libraries(lamina-hot-paths PRIVATE lamina::lamina benchmark::benchmark_main)
add_dependencies(lamina-hot-paths lamina_plugins)

add_executable(lamina-bench
  contenders.cpp main.cpp patterns.cpp peers.cpp scale.cpp slow_paths.cpp threads.cpp
  workloads.cpp)
target_link_libraries(lamina-bench PRIVATE
  lamina::lamina lamina_traces CLI11::CLI11 fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})
add_dependencies(lamina-bench lamina_plugins)

# PyTorch is a peer only where Python has a CUDA build of it and the toolkit's headers are present.
lamina_find_installed_torch(torch)
find_package(CUDAToolkit QUIET)
if(torch AND EXISTS ${torch}/lib/libc10_cuda.so AND CUDAToolkit_FOUND AND NOT LAMINA_SANITIZE)
  add_library(lamina-torch-peer MODULE torch_peer.cpp)
  target_include_directories(lamina-torch-peer SYSTEM PRIVATE
    ${torch}/include ${CUDAToolkit_INCLUDE_DIRS})
  target_link_libraries(lamina-torch-peer PRIVATE ${torch}/lib/libc10_cuda.so ${torch}/lib/libc10.so)
  add_dependencies(lamina-bench lamina-torch-peer)
  set_source_files_properties(contenders.cpp PROPERTIES
    COMPILE_DEFINITIONS LAMINA_TORCH_PEER="$<TARGET_FILE:lamina-torch-peer>")
endif()

if(LAMINA_BUILD_TESTS)
  set(trace ${PROJECT_SOURCE_DIR}/samples/traces/llama_lora_varlen.csv.gz)
  lamina_add_check(bench.peers COMMAND lamina-bench peers ${trace} --only arena vendor-pool
                   LABELS extended)
  lamina_add_check(bench.report LABELS extended
    COMMAND ${PROJECT_SOURCE_DIR}/scripts/report.sh $<TARGET_FILE_DIR:lamina-bench>
            ${LAMINA_FROZEN_TRACE} report.txt)
  lamina_add_check(bench.named_peer_is_missing
    COMMAND lamina-bench peers ${LAMINA_FROZEN_TRACE} --only arena nosuch)
  set_tests_properties(bench.named_peer_is_missing PROPERTIES
    PASS_REGULAR_EXPRESSION "lamina-bench: an allocator that --only names could not run")
  lamina_add_check(bench.threads COMMAND lamina-bench threads --only arena LABELS extended)
  lamina_add_check(bench.patterns COMMAND lamina-bench patterns --chain host+arena LABELS extended)
endif()

add_subdirectory(vulkan)
