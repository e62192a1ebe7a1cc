#!/bin/bash
# Edits a copy of a release's header, to show that the comparison tells growth from breakage.
# Usage: planted_changes.sh PYTHON RELEASE
set -euo pipefail
python=$1 release=$2
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# expect STATUS WORD_IN_REPORT SED_SCRIPT
expect() {
  cp -r "$release/include/lamina" "$scratch"
  sed -i "$3" "$scratch/lamina/lamina.h"
  if cmp -s {"$release/include","$scratch"}/lamina/lamina.h; then
    echo "'$3' changes nothing" && exit 1
  fi
  local status=0 report
  report=$("$python" "$(dirname "$0")/abi.py" compare "$release" "$scratch") || status=$?
  [[ $status == "$1" && $report == *"$2"* ]] && return
  echo "$report"
  ((status == 77)) && exit 77
  echo "'$3' gave status $status; expected $1 and a report with '$2'" && exit 1
}

append='s/^} lamina_api_t;/  void (*added)(void);\n&/'
expect 0 "" "$append"
expect 0 "" 's/^} lamina_budget_table_t;/  void (*added)(void);\n&/'
expect 0 "" 's/uint32_t reserved\[15\];/uint32_t added; uint32_t reserved[14];/'
expect 0 "" 's/^LAMINA_EXPORT void lamina_free/LAMINA_EXPORT void lamina_added(void);\n&/'

expect 1 lamina_api_t 's/^  void (\*chain_retain)/  void (*inserted)(void);\n&/'
expect 1 chain_trim "$append; /(\*chain_trim)/s/uint64_t/uint32_t/"
expect 1 lamina_budget_table_t '/void (\*set)/d'
expect 1 lamina_block_t 's/^} lamina_block_t;/  uint64_t added;\n&/'
expect 1 lamina_allocator_vtable_t 's/^} lamina_allocator_vtable_t;/  void (*added)(void);\n&/'
expect 1 lamina_malloc '/void\* lamina_malloc/s/size_t size/int size/'
