find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)
find_path(LAMINA_CSV_INCLUDE_DIR csv.h DOC "The folder of libcsv's csv.h")
find_library(LAMINA_CSV_LIBRARY csv DOC "libcsv, shared or static")

add_library(lamina_traces STATIC
  builder.cpp document.cpp input.cpp json.cpp minimalloc.cpp numbers.cpp pickle.cpp read.cpp
  rmm.cpp snapshot.cpp table.cpp trace.cpp)
target_include_directories(lamina_traces PUBLIC include)
target_link_libraries(lamina_traces PRIVATE fmt::fmt nlohmann_json::nlohmann_json ZLIB::ZLIB)
lamina_add_test(trace_tables SOURCES table_test.cpp LIBRARIES lamina_traces ZLIB::ZLIB)

if(LAMINA_CSV_INCLUDE_DIR AND LAMINA_CSV_LIBRARY)
  target_sources(lamina_traces PRIVATE splitter_libcsv.cpp)
  target_include_directories(lamina_traces SYSTEM PRIVATE ${LAMINA_CSV_INCLUDE_DIR})
  target_link_libraries(lamina_traces PRIVATE ${LAMINA_CSV_LIBRARY})
  # The linker takes the program's own splitter, and leaves the archive's.
  lamina_add_test(trace_tables_plain SOURCES table_test.cpp splitter_plain.cpp
                  LIBRARIES lamina_traces ZLIB::ZLIB fmt::fmt)
else()
  message(STATUS "libcsv (libcsv-dev) is missing, so `lamina replay` will refuse quoted tables")
  target_sources(lamina_traces PRIVATE splitter_plain.cpp)
endif()

if(LAMINA_BUILD_TESTS)
  foreach(kind tables snapshots)
    lamina_add_fuzzer(trace_${kind} SOURCES read_fuzz.cpp CORPUS corpus/${kind}
                      LIBRARIES lamina_traces GUIDED_BY lamina_traces)
  endforeach()
endif()
