add_library(lamina_sim_control INTERFACE)
target_include_directories(lamina_sim_control INTERFACE include)
target_link_libraries(lamina_sim_control INTERFACE ${CMAKE_DL_LIBS})

add_library(lamina_hip_sim_objects OBJECT
  capture.cpp control.cpp device.cpp entry.cpp host_mappings.cpp memory.cpp peers.cpp pool_heap.cpp
  pools.cpp rocr.cpp scheduler.cpp sharing.cpp state.cpp store.cpp streams.cpp transfer.cpp
  virtual_memory.cpp)
target_link_libraries(lamina_hip_sim_objects PUBLIC lamina_sim_control Threads::Threads)

add_library(lamina_hip_sim_derived OBJECT derived.cpp)
target_link_libraries(lamina_hip_sim_derived PUBLIC lamina_sim_control)

# One build of the simulator, which starts as HIP `version` and lacks the symbols that follow.
function(lamina_add_simulator target file version)
  add_library(${target} MODULE version.cpp)
  target_link_libraries(${target} PRIVATE lamina_hip_sim_objects lamina_hip_sim_derived)
  # As in HIP, a call from within the library is not for a preloaded one to catch.
  target_link_options(${target} PRIVATE LINKER:-Bsymbolic-functions)
  target_compile_definitions(${target} PRIVATE LAMINA_SIM_LIBRARY_VERSION=${version})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${file})
  set(map ${CMAKE_CURRENT_BINARY_DIR}/${file}.map)
  set(hidden ${ARGN} *)
  file(CONFIGURE OUTPUT ${map}
    CONTENT "{ global: hip*; hsa_*; lamina_sim_control; local: @hidden@; };\n")
  lamina_seal(${target} ${map})
  add_dependencies(lamina_plugins ${target})
endfunction()

lamina_add_simulator(lamina_hip_sim lamina-hip-sim 70125424)
lamina_add_simulator(lamina_hip_sim_63 lamina-hip-sim-6.3 60342134 hipStreamGetId)
lamina_add_simulator(lamina_hip_sim_60 lamina-hip-sim-6.0 60032831 hipStreamGetId hsa_init)
lamina_add_simulator(lamina_hip_sim_52 lamina-hip-sim-5.2 50221153
                     hipStreamGetId hipStreamGetDevice hipLaunchHostFunc hipExtGetLastError)

lamina_add_test(simulator
  SOURCES control_test.cpp memory_test.cpp pools_test.cpp sharing_test.cpp streams_test.cpp
          versions_test.cpp
  LIBRARIES lamina_sim_control)
if(LAMINA_SANITIZE MATCHES thread)
  target_compile_definitions(simulator_test PRIVATE LAMINA_THREAD_SANITIZER)
endif()
foreach(version 52 60 63)
  target_compile_definitions(simulator_test PRIVATE
    LAMINA_SIM_${version}="$<TARGET_FILE:lamina_hip_sim_${version}>")
endforeach()
