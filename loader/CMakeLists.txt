add_library(lamina SHARED
  api.cpp pointer_api.cpp
  base/errors.cpp base/flags.cpp base/sizes.cpp
  buffer/block_storage.cpp buffer/buffer.cpp buffer/buffer_access.cpp
  chain/blocks.cpp chain/chain.cpp chain/chain_builder.cpp chain/default_chains.cpp
  chain/reclaiming.cpp chain/reports.cpp chain/request.cpp chain/sharing.cpp
  chain/exhaustion.cpp chain/listing.cpp chain/streams.cpp
  device/delayed_frees.cpp device/driver_frees.cpp device/reclaimer.cpp
  registry/library.cpp registry/registry.cpp
  stacks/stacks.cpp
  stream/fences.cpp stream/stream_table.cpp stream/timeline.cpp)
target_include_directories(lamina PRIVATE .)
add_library(lamina::lamina ALIAS lamina)
target_link_libraries(lamina PUBLIC lamina::driver_api PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
set_source_files_properties(api.cpp PROPERTIES
  COMPILE_DEFINITIONS LAMINA_VERSION="${PROJECT_VERSION}")
lamina_seal(lamina ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
lamina_stand_alone(lamina)
# A wheel cannot hold the symbolic link that comes with a versioned name.
if(NOT SKBUILD)
  set_target_properties(lamina PROPERTIES SOVERSION 1)
endif()
# So that a parent project which builds only its own program can run it.
if(NOT PROJECT_IS_TOP_LEVEL AND NOT LAMINA_BUILD_TESTS)
  add_dependencies(lamina lamina_plugins)
endif()
install(TARGETS lamina EXPORT lamina)

if(LAMINA_BUILD_TESTS)
  include(Tests.cmake)
endif()
