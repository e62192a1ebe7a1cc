# What `./dev rocm` runs on each of AMD's runtimes. docs/internals/rocm.md describes it.

# The cases that AMD's runtime cannot meet. Its pool's free waits for the block's previous free.
set(excused_hip+mempool
  R6StreamOrder.AllocateAndFreeDoNotBlockBehindAStall:R6StreamOrder.BuffersComeAndGoBehindAStall)

foreach(spec hip hip+arena hip+arena:mode=pages hip+arena:mode=pages+debug hip+caching
             hip+caching+debug hip+debug:guard_page=true hip+limit:1gib hip+mempool hip+trace
             hip+arena+spill hip+region+arena hip+region+arena:mode=pages)
  string(REPLACE "trace" "trace:file=/dev/null" chain ${spec})
  lamina_add_rocm_check(cts.${spec} COMMAND $<TARGET_FILE:lamina-cts> --chain ${chain} --exclusive
    --gtest_brief=1 --gtest_filter=-${excused_${spec}})
endforeach()

lamina_add_rocm_check(scenes COMMAND $<TARGET_FILE:scenes_test> --gtest_brief=1
  ENVIRONMENT LAMINA_KFD_GPUS=2)

lamina_add_rocm_check(replay ENVIRONMENT LAMINA_KFD_DEVICE_MIB=32768
  COMMAND $<TARGET_FILE:lamina_cli> replay
          ${PROJECT_SOURCE_DIR}/samples/traces/llama_lora_varlen.csv.gz
          --chain hip+arena --chain hip+arena:mode=pages --chain hip+mempool)

foreach(mode slabs pages)
  lamina_add_rocm_check(soak.${mode}
    COMMAND $<TARGET_FILE:lamina-soak> --chain hip+arena:mode=${mode} --calls 20000 --threads 6)
endforeach()

# Of the three, only conda-forge's package has hipRTC.
add_executable(own_kernel_test own_kernel_test.cpp)
target_link_libraries(own_kernel_test PRIVATE lamina::lamina lamina_sim_control GTest::gtest_main)
lamina_compile_as_test(own_kernel_test)
set_target_properties(own_kernel_test PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
lamina_add_rocm_check(own_kernel RUNTIMES 6.3 COMMAND $<TARGET_FILE:own_kernel_test>
  ENVIRONMENT LAMINA_KFD_SKIP_KERNELS=1)

lamina_add_rocm_check(arena RUNTIMES 6.4 7 COMMAND $<TARGET_FILE:arena_test> --gtest_brief=1
  ENVIRONMENT LAMINA_TEST_DRIVER=hip LAMINA_KFD_DEVICE_MIB=65536)

# Only these have pages, and so guard pages.
lamina_add_rocm_check(guard_page_fault RUNTIMES 6.4 7
  COMMAND $<TARGET_FILE:debug_test> --gtest_filter=*NamesItsBlock ENVIRONMENT LAMINA_TEST_DRIVER=hip)
