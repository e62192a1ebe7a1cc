# A stand-in for AMD's kernel driver, preloaded beneath AMD's own runtime. docs/internals/rocm.md
# describes it. A sanitizer's runtime would have to come before it, so those builds leave it out.
find_path(LAMINA_LIBDRM_HEADERS amdgpu.h PATH_SUFFIXES libdrm)
find_file(LAMINA_KFD_HEADER linux/kfd_ioctl.h)
if(LAMINA_KFD_HEADER)
  file(STRINGS ${LAMINA_KFD_HEADER} recent_enough REGEX AMDKFD_IOC_AVAILABLE_MEMORY)
endif()
if(LAMINA_SANITIZE OR LAMINA_COVERAGE OR NOT LAMINA_LIBDRM_HEADERS OR NOT recent_enough)
  message(STATUS "Leaving out the tests on AMD's runtime, which need a plain build and the headers "
                 "of libdrm and of Linux 6.0")
  return()
endif()

add_library(lamina_kfd MODULE
  aql.cpp buffers.cpp device_files.cpp events.cpp ioctls.cpp kernels.cpp libc.cpp libdrm.cpp
  memory.cpp page_table.cpp queues.cpp sdma.cpp system.cpp topology.cpp)
set_target_properties(lamina_kfd PROPERTIES OUTPUT_NAME lamina-kfd)
target_link_libraries(lamina_kfd PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
lamina_seal(lamina_kfd ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

# The kernel's header asks for <drm/drm.h>, which Debian has only among libdrm's.
set(headers ${CMAKE_CURRENT_BINARY_DIR}/include)
file(MAKE_DIRECTORY ${headers})
file(CREATE_LINK ${LAMINA_LIBDRM_HEADERS} ${headers}/drm SYMBOLIC)
target_include_directories(lamina_kfd SYSTEM PRIVATE ${headers} ${LAMINA_LIBDRM_HEADERS})

# For each number of GPUs, a folder with an entry for the CPU and for each of them.
set(nodes ${CMAKE_CURRENT_BINARY_DIR}/nodes)
foreach(gpus RANGE 1 8)
  foreach(node RANGE ${gpus})
    file(MAKE_DIRECTORY ${nodes}/${gpus}/${node})
  endforeach()
endforeach()
target_compile_definitions(lamina_kfd PRIVATE LAMINA_KFD_NODES="${nodes}")

file(GENERATE OUTPUT ${PROJECT_BINARY_DIR}/tests/on-rocm
  CONTENT "#!/bin/sh\nexec '${CMAKE_CURRENT_SOURCE_DIR}/on_rocm.sh' '$<TARGET_FILE:lamina_kfd>' \"$@\"\n"
  FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ
                   WORLD_EXECUTE)

# lamina_add_rocm_check(NAME COMMAND ... [RUNTIMES ...] [ENVIRONMENT ...]) registers the test
# rocm.RUNTIME.NAME for each runtime, by default all three. The command starts with a program's
# path. A test skips until `./dev rocm` has fetched its runtime.
function(lamina_add_rocm_check name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "COMMAND;RUNTIMES;ENVIRONMENT")
  if(NOT arg_RUNTIMES)
    set(arg_RUNTIMES 6.3 6.4 7)
  endif()
  foreach(runtime IN LISTS arg_RUNTIMES)
    lamina_add_check(rocm.${runtime}.${name} LABELS rocm ENVIRONMENT ${arg_ENVIRONMENT}
      COMMAND ${PROJECT_BINARY_DIR}/tests/on-rocm ${runtime} ${arg_COMMAND})
    set_tests_properties(rocm.${runtime}.${name} PROPERTIES TIMEOUT 240)
  endforeach()
endfunction()
