#!/usr/bin/env bash
# on_rocm.sh STAND_IN 6.3|6.4|7 PROGRAM [ARG...]: runs PROGRAM on AMD's runtime, over the stand-in.
# The build's tests/on-rocm supplies the first argument. Exits 77 if the runtime was not fetched.
set -euo pipefail
stand_in=$1 runtime=$2 program=$(realpath "$(command -v "$3")")
shift 3
folder=${XDG_CACHE_HOME:-$HOME/.cache}/lamina/rocm-$runtime
if [[ ! -e $folder/library ]]; then
  echo "skipped: ROCm $runtime has not been fetched; ./dev rocm does that"
  exit 77
fi
library=$folder/$(readlink "$folder/library")
libraries=$(dirname "$library")

# Streams that share a hardware queue would wait for one that a test has stalled.
environment=(LAMINA_HIP_LIBRARY="$library" AMD_COMGR_CACHE_DIR="$folder/compiled"
  GPU_MAX_HW_QUEUES="${GPU_MAX_HW_QUEUES:-16}" LD_PRELOAD="$stand_in${LD_PRELOAD:+:$LD_PRELOAD}")
loader=$libraries/ld-linux-x86-64.so.2
if [[ ! -e $loader ]]; then
  exec env "${environment[@]}" LD_LIBRARY_PATH="$libraries${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" \
    "$program" "$@"
fi

# Debian's runtime needs the newer glibc that came with it. A copy of the program names that loader,
# so that it can start itself again, and other programs that it starts keep the system's.
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
copy=$scratch/$(basename "$program")
search_path=$(patchelf --print-rpath "$program")
search_path=${search_path//\$ORIGIN/$(dirname "$program")}
patchelf --set-interpreter "$loader" --output "$copy" "$program"
patchelf --force-rpath --set-rpath "$libraries${search_path:+:$search_path}" "$copy"
env "${environment[@]}" "$copy" "$@"
