# A project of its own: cmake -S samples/c_layer -B out -DCMAKE_PREFIX_PATH=PREFIX
if(COMMAND lamina_add_plugin) # inside Lamina's own build
  lamina_add_plugin(align TEST_ONLY SOURCES align.c)
  return()
endif()

cmake_minimum_required(VERSION 3.25)
project(align C)
find_package(lamina REQUIRED)
lamina_plugin_library(align align.c)
