# The wheel ships these sources, and compiles them against the user's own PyTorch. They are built
# here for the tests, the linters and the sanitizers.
if(NOT LAMINA_BUILD_TESTS)
  return()
endif()

set(LAMINA_TORCH_DIR "" CACHE PATH
    "The `torch` folder of a CUDA build of PyTorch; by default, that of the installed Python")
set(torch "${LAMINA_TORCH_DIR}")
if(NOT torch)
  lamina_find_installed_torch(torch)
endif()
find_package(CUDAToolkit QUIET)

set(version_header ${torch}/include/torch/headeronly/version.h)
set(version 0)
if(EXISTS ${version_header})
  file(READ ${version_header} text)
  string(REGEX MATCH "VERSION_MAJOR ([0-9]+).*VERSION_MINOR ([0-9]+)" text "${text}")
  math(EXPR version "${CMAKE_MATCH_1} * 100 + ${CMAKE_MATCH_2}")
endif()
if(version LESS 210 OR NOT EXISTS ${torch}/lib/libc10_cuda.so OR NOT CUDAToolkit_FOUND)
  message(STATUS "No CUDA build of PyTorch 2.10 or later (LAMINA_TORCH_DIR), or no CUDA headers: "
                 "leaving out hosts/pytorch")
  return()
endif()

# Every source, as in the wheel. Only allocator.cpp calls CUDA, so the rest runs without a card.
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
list(REMOVE_ITEM sources allocator.cpp)
add_library(lamina_pytorch OBJECT ${sources})
target_compile_definitions(lamina_pytorch PUBLIC LAMINA_DLOPEN LAMINA_TORCH_VERSION=${version})
target_include_directories(lamina_pytorch PUBLIC .)
target_include_directories(lamina_pytorch SYSTEM PUBLIC ${torch}/include ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(lamina_pytorch PUBLIC
  lamina::driver_api ${torch}/lib/libc10.so Threads::Threads)

add_library(lamina_pytorch_allocator OBJECT allocator.cpp)
target_link_libraries(lamina_pytorch_allocator PRIVATE lamina_pytorch)

lamina_add_test(pytorch SOURCES tests/callback_registry.cpp tests/device_test.cpp
                tests/regions_test.cpp tests/reuse_rule_test.cpp tests/sharing_test.cpp
                LIBRARIES lamina_pytorch lamina_sim_control)
