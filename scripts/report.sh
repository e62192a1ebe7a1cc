#!/usr/bin/env bash
# report.sh BIN TRACE OUT: runs the conformance suite and the benchmarks on a real card, through
# the driver that DRIVER names (default hip), and writes all that they print to OUT.
set -uo pipefail
bin=$1 trace=$2 out=$3 driver=${DRIVER:-hip}
failures=()
# Streams that share a hardware queue would wait for one that a case has stalled.
export GPU_MAX_HW_QUEUES=${GPU_MAX_HW_QUEUES:-16} CUDA_DEVICE_MAX_CONNECTIONS=32

step() {
  echo "$*" >&2
  printf '\n$ %s\n' "$*" >>"$out"
  timeout 600 "$@" >>"$out" 2>&1 || failures+=("$* (status $?)")
}

if ! reason=$("$bin/lamina" info --chain "$driver" 2>&1); then
  echo "There is nothing to report on. $reason" >&2
  exit 2
fi
: >"$out"
step uname -srm
step "$bin/lamina" --version
step "$bin/lamina" info --chain "$driver+mempool+arena"
for layers in "" +mempool +caching +arena:mode=slabs +arena:mode=pages +limit:1gib +debug \
  +trace:file=/dev/null +mempool+caching+debug+caching; do
  step "$bin/lamina-cts" --chain "$driver$layers" --gtest_brief=1
done
step "$bin/lamina-bench" peers "$trace" --only vendor-malloc vendor-pool arena:mode=slabs \
  arena:mode=pages
step "$bin/lamina-bench" busy "$trace" --chain "$driver+arena"

{
  printf '\n%d steps failed.\n' ${#failures[@]}
  ((${#failures[@]} == 0)) || printf '  %s\n' "${failures[@]}"
} | tee -a "$out"
echo "The report is in $out. Read it, then attach it to an issue."
((${#failures[@]} == 0))
