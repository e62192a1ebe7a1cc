# For check.sh: compiles the targets in UNOPTIMISED at -O0. The rest keep the main build's flags,
# so a compiler cache already has them.
function(lamina_skip_optimising)
  foreach(target IN LISTS UNOPTIMISED)
    target_compile_options(${target} PRIVATE -O0)
  endforeach()
endfunction()
cmake_language(DEFER CALL lamina_skip_optimising)
