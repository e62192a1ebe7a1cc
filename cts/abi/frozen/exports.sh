#!/bin/bash
# The library and each plugin export exactly their symbols, and need only libc and the C++ runtime.
# Usage: exports.sh LIBRARY PLUGIN...
set -euo pipefail
export LC_ALL=C
status=0

# expect FILE WHAT ACTUAL EXPECTED
expect() {
  [[ $3 == "$4" ]] && return
  printf '%s %s:\n%s\nExpected:\n%s\n' "$1" "$2" "$3" "${4:-nothing}"
  status=1
}
# Some linkers list a version's name as a symbol.
exports() { nm --dynamic --defined-only --just-symbols "$1" | sed '/^LAMINA_[0-9.]*\(@.*\)\?$/d'; }
tags() { readelf --dynamic "$1" | sed -En "s/.*\(($2)\).*\[(.*)\]/\2/p"; }

runtime='^(lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|c\+\+|c\+\+abi|unwind)|ld-linux.*)\.so'
for file; do
  expect "$file" "also needs" "$(tags "$file" NEEDED | sed -E "/$runtime/d")" ""
  expect "$file" searches "$(tags "$file" 'RPATH|RUNPATH')" ""
done

expect "$1" "has the soname" "$(tags "$1" SONAME)" liblamina.so.1
expect "$1" exports "$(exports "$1")" \
  "$(printf 'lamina_%s@@LAMINA_1\n' free get_api last_error malloc {,un}register_stream)"
for plugin in "${@:2}"; do
  expect "$plugin" exports "$(exports "$plugin")" lamina_plugin_entry
done
echo "checked the library and $(($# - 1)) plugins"
(($# > 1)) && exit $status
