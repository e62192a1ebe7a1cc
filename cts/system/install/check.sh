#!/bin/bash
# Picks Lamina up as a user would, outside the checkout. CMakeLists.txt sets the environment.
# Usage: check.sh tree|archive|fetch_content|core_alone
set -euo pipefail
trap 'echo "failed at line $LINENO: $BASH_COMMAND" >&2' ERR
set -o errtrace
unset LAMINA_PLUGIN_PATH LAMINA_HIP_LIBRARY LD_LIBRARY_PATH CFLAGS CXXFLAGS CMAKE_BUILD_TYPE
export LAMINA_CHAIN=host+arena
scratch=$(realpath "$(mktemp -d)")
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
prefix=$scratch/moved

fail() { echo "$*" >&2 && exit 1; }
need() { command -v "$1" >/dev/null || { echo "skipped: this needs $1" && exit 77; }; }

# build SOURCE_FOLDER BUILD_FOLDER [OPTION...]
build() {
  "$CMAKE" -S "$1" -B "$2" --log-level=WARNING "${@:3}"
  "$CMAKE" --build "$2" --parallel "$(nproc)"
}

# move TREE BUILD_FOLDER: moves it to $prefix, and shows that nothing there leads back.
move() {
  mv "$1" "$prefix"
  if grep -rlF -e "$2" -e "$scratch/$1" "$prefix"; then fail "these name the old folders"; fi
  if grep -rlIF "$SOURCE" "$prefix"; then fail "these name the checkout"; fi
  if find "$prefix" -type l -lname '*/*' | grep .; then fail "these link to other folders"; fi
  local file paths
  for file in "$prefix"/bin/* $(find "$prefix" -name '*.so'); do
    paths=$(readelf --dynamic "$file" | sed -En 's/.*\((RPATH|RUNPATH)\).*\[(.*)\]/\2/p')
    [[ $paths =~ ^(\$ORIGIN[^:]*)?$ ]] || fail "$file searches $paths"
  done
  for file in "$prefix"/bin/*; do expect_moved_library "$file"; done
  cmp "$SOURCE/LICENSE" "$prefix/share/doc/lamina/LICENSE"
}

expect_moved_library() {
  [[ $(ldd "$1") == *"liblamina.so.1 => $prefix/"* ]] || fail "$1 loads another library"
}

use_command() {
  ((WITH_TOOLS)) || return 0
  cmp "$SOURCE/LICENSES-THIRD-PARTY" "$prefix/share/doc/lamina/LICENSES-THIRD-PARTY"
  "$SOURCE/cts/system/install/use_command.sh" "$prefix/bin/lamina"
}

copy_consumer() {
  cp -r "$SOURCE/cts/system/install/consumer" .
  cp "$SOURCE"/samples/{cpp_host/cpp_host,ceiling_layer/ceiling}.cpp consumer
}

# run_consumer PROGRAM PLUGIN
run_consumer() {
  "$1" "host+arena+$2:1mib"
  if "$1" "host+arena+$2:1kib"; then fail "the consumer's layer did nothing"; fi
}

copy_core() {
  mkdir core
  cp -r "$SOURCE"/{CMakeLists.txt,LICENSE,NOTICE,cmake,driver_api,loader,plugins,cts,samples} core
}

tree() {
  need pkg-config
  "$CMAKE" --install "$BUILD" --prefix "$scratch/installed" --strip >/dev/null
  move installed "$BUILD"
  use_command

  copy_consumer
  build consumer consumer-build -DCMAKE_PREFIX_PATH="$prefix"
  run_consumer consumer-build/cpp_host consumer-build/lamina-ceiling.so

  cp -r "$SOURCE"/samples/c_{layer,pointers} .
  build c_layer c_layer-build -DCMAKE_PREFIX_PATH="$prefix"
  "$prefix/bin/lamina-cts" --chain host+c_layer-build/lamina-align.so --gtest_brief=1

  local flags
  read -ra flags < <(PKG_CONFIG_LIBDIR=$prefix/$LIBDIR/pkgconfig pkg-config --cflags --libs lamina)
  "$CC" c_pointers/c_pointers.c "${flags[@]}" -Wl,-rpath,"$prefix/$LIBDIR" -o pointers
  ./pointers
}

archive() {
  "$CPACK" --config "$BUILD/CPackConfig.cmake" -B packed
  tar -xf packed/lamina-*.tar.gz
  move lamina-* "$BUILD"
  rm -r packed
  use_command
  "$CC" -I "$prefix/include" "$SOURCE/samples/c_dlopen/c_dlopen.c" -ldl -o c_dlopen
  ./c_dlopen "$prefix/$LIBDIR/liblamina.so.1" host+arena
}

fetch_content() {
  copy_core
  copy_consumer
  # With the main build's flags, and as deep in the sources, a compiler cache has every object.
  local out=$scratch/core/build/consumer
  CCACHE_BASEDIR=$scratch build consumer "$out" -DLAMINA_FOLDER="$scratch/core" \
    -DCMAKE_BUILD_TYPE="$BUILD_TYPE" -DLAMINA_WERROR="$WERROR" -DCMAKE_EXPORT_COMPILE_COMMANDS=ON \
    -DCMAKE_INSTALL_LIBDIR=lib -DVulkan_INCLUDE_DIR=

  # The parent keeps its own options, output folders, tests and packaging.
  local command
  command=$(grep '"command".*consumer/cpp_host.cpp' "$out/compile_commands.json")
  [[ ! $command =~ \ -(W|f(PI|visibility)|std=c\+\+) ]] || fail "options leaked: $command"
  [[ $("$CTEST" --test-dir "$out" -N) == *"Total Tests: 0"* ]] || fail "tests leaked"
  [[ ! -e $out/bin && ! -e $out/lib && ! -e $out/CPackConfig.cmake ]] || fail "outputs leaked"
  if compgen -G "$out/_deps/*-src"; then fail "Lamina downloaded these"; fi
  run_consumer "$out/cpp_host" "$out/lamina-ceiling.so"

  "$CMAKE" --install "$out" --prefix "$scratch/installed" --strip >/dev/null
  rm -rf core
  move installed "$out"
  run_consumer "$prefix/bin/cpp_host" ceiling

  # This build has no command of its own, so ours drives its library.
  ((WITH_TOOLS)) || return 0
  export LD_LIBRARY_PATH=$prefix/lib
  expect_moved_library "$BUILD/bin/lamina"
  "$CMAKE" -DLAMINA="$BUILD/bin/lamina" -DTRACE="$SOURCE/cts/support/traces/release-0.1.0.csv" \
    -P "$SOURCE/cts/support/traces/replay.cmake"
}

# fetch_content compiles the library and the plugins from the same folders. This adds their tests
# and the samples, as far as generating the build and finding each of its inputs.
core_alone() {
  need ninja
  copy_core
  "$CMAKE" -S core -B out -G Ninja --log-level=WARNING -DLAMINA_BUILD_TOOLS=OFF \
    -DCMAKE_SUPPRESS_REGENERATION=ON
  ninja -C out -n >steps
  grep -q bin/lamina-cts steps
  if grep -E 'core/(hosts|tools|python|docs)/' out/build.ninja; then fail "the core uses these"; fi
}

"$1"
