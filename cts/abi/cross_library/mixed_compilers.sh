#!/bin/bash
# Runs the suite on one chain whose links come from different compilers and C++ libraries.
# Usage: mixed_compilers.sh CMAKE SOURCE_FOLDER SCRATCH_FOLDER LAMINA_CTS
set -euo pipefail
cmake=$1 source=$2 scratch=$3 cts=$4
mkdir -p "$scratch"
cd "$scratch"

need() {
  echo '#include <string>' | "$@" -x c++ -shared -fPIC -o trial.so - && return
  echo "skipped: this machine cannot build with '$*'"
  exit 77
}
need g++ -flto
need clang++ -stdlib=libc++ -flto -fuse-ld=lld

# build FOLDER C_COMPILER CXX_COMPILER FLAGS LINK_FLAGS PLUGIN...
build() {
  local plugins=("${@:6}")
  "$cmake" -S "$source" -B "$1" -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Release \
    -DLAMINA_BUILD_TESTS=OFF -DLAMINA_BUILD_TOOLS=OFF -DCMAKE_C_COMPILER="$2" \
    -DCMAKE_CXX_COMPILER="$3" -DCMAKE_CXX_FLAGS="$4" -DCMAKE_MODULE_LINKER_FLAGS="$5"
  "$cmake" --build "$1" --target "${plugins[@]/#/lamina_plugin_}"
}
build gcc-lto gcc g++ -flto "" limit
build clang-libstdcxx clang clang++ -stdlib=libstdc++ "" mempool
build clang-libcxx-lto clang clang++ "-stdlib=libc++ -flto" -fuse-ld=lld caching
# The way that its own comment gives.
clang -std=c99 -shared -fPIC -I "$source/driver_api/include" "$source/samples/c_layer/align.c" \
  -o lamina-align.so

limit=gcc-lto/lib/lamina/lamina-limit.so
mempool=clang-libstdcxx/lib/lamina/lamina-mempool.so
caching=clang-libcxx-lto/lib/lamina/lamina-caching.so
[[ $(ldd $caching) == *libc++.so* && $(ldd $caching) != *libstdc++* ]]
[[ $(ldd $mempool) == *libstdc++* ]]

export LAMINA_SIM_CHECK_LEAKS=1
"$cts" --gtest_brief=1 --chain "hip+$mempool+$limit:1gib+$caching+./lamina-align.so+debug"

# Each library throws and catches its own exception, and the cause crosses as text.
for link in "$limit:lots" "$mempool:release_threshold=lots" "$caching:device_local=lots"; do
  status=0
  message=$("$cts" --chain "host+$caching+$link" 2>&1) || status=$?
  echo "$message"
  [[ $status == 2 && $message == *lots* ]]
done
