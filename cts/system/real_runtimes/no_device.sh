#!/usr/bin/env bash
# no_device.sh RUNTIME LAMINA MISSING_SYMBOLS
# Checks what Lamina makes of a real HIP runtime on a machine with no AMD card.
set -euo pipefail
runtime=$1 lamina=$2 missing_symbols=$3

fail() { echo "failed: $*" >&2 && exit 1; }

[[ ! -e /dev/kfd ]] || { echo "skipped: this machine has an AMD GPU" && exit 77; }
library=$("$(dirname "$0")/../../support/fetch_rocm.sh" "$runtime")
# Its dependencies lie beside it, with the newer libstdc++ that some versions need.
beside_runtime() { LD_LIBRARY_PATH=$(dirname "$library") LAMINA_HIP_LIBRARY=$library "$@"; }

info=$(beside_runtime "$lamina" info --chain auto)
missing=$(beside_runtime "$missing_symbols" "$library")
grep --fixed-strings "$library" <<<"$info" || fail "lamina info does not name $library: $info"
if grep --quiet '^Chain hip' <<<"$info"; then fail "auto chose hip without a device"; fi

if [[ $runtime == 5.* ]]; then
  expected='HIP 5\.[0-9]+\.[0-9]+ .* too old'
else
  expected="HIP $runtime\.[0-9]+ .* no device"
  [[ -z $missing ]] || fail "the runtime lacks $missing"
fi
grep --quiet --extended-regexp "unavailable: $expected" <<<"$info" ||
  fail "lamina info does not say '$expected'"
