add_library(lamina_traces STATIC
  builder.cpp document.cpp holdings.cpp input.cpp json.cpp minimalloc.cpp numbers.cpp pickle.cpp
  read.cpp rmm.cpp snapshot.cpp snapshot_stacks.cpp splitter.cpp table.cpp trace.cpp)
target_include_directories(lamina_traces PUBLIC include)
target_link_libraries(lamina_traces PUBLIC lamina::driver_api
                      PRIVATE fmt::fmt nlohmann_json::nlohmann_json ZLIB::ZLIB)
lamina_add_test(trace_tables SOURCES splitter_test.cpp table_test.cpp
                LIBRARIES lamina_traces ZLIB::ZLIB)
lamina_add_test(trace_player SOURCES player_test.cpp LIBRARIES lamina_traces)

if(LAMINA_BUILD_TESTS)
  foreach(kind tables snapshots)
    lamina_add_fuzzer(trace_${kind} SOURCES read_fuzz.cpp CORPUS corpus/${kind}
                      LIBRARIES lamina_traces GUIDED_BY lamina_traces)
  endforeach()
endif()
