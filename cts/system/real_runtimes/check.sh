#!/bin/bash
# check.sh conda-VERSION|apt-5 LAMINA MISSING_SYMBOLS
# Checks what Lamina makes of a real HIP runtime on a machine with no AMD card. The runtime is
# unpacked once into the user's cache folder, and never installed.
set -euo pipefail
runtime=$1 lamina=$2 missing_symbols=$3
folder=${XDG_CACHE_HOME:-$HOME/.cache}/lamina/hip-$runtime

skip() { echo "skipped: $*"; exit 77; }
fail() { echo "failed: $*" >&2; exit 1; }

fetch_conda() {
  command -v micromamba >/dev/null || skip "micromamba is not installed"
  micromamba create --quiet --yes --prefix "$folder" --override-channels --channel conda-forge \
    "hip-runtime-amd=${runtime#conda-}"
}

# Takes the package, and whichever of its dependencies this machine lacks.
fetch_apt() {
  apt-cache show libamdhip64-5 &>/dev/null || skip "apt knows no libamdhip64-5"
  mkdir -p "$folder"
  cd "$folder"
  apt-get install --simulate --reinstall --no-install-recommends libamdhip64-5 |
    awk '$1 == "Inst" { print $2 }' | xargs apt-get download --quiet=2
  for package in *.deb; do dpkg-deb --extract "$package" .; done
  rm ./*.deb
}

[ ! -e /dev/kfd ] || skip "this machine has an AMD GPU"
mkdir -p "$(dirname "$folder")"
exec 9>"$folder.lock"
flock 9
if [ ! -e "$folder/complete" ]; then
  rm -rf "$folder"
  ("fetch_${runtime%%-*}")
  touch "$folder/complete"
fi

library=$(find "$folder" -name 'libamdhip64.so.[0-9]' -print -quit)
[ -n "$library" ] || fail "$folder holds no libamdhip64"
# Its dependencies lie beside it, with the newer libstdc++ that some versions need.
beside_runtime() { LD_LIBRARY_PATH=$(dirname "$library") LAMINA_HIP_LIBRARY=$library "$@"; }

info=$(beside_runtime "$lamina" info --chain auto)
missing=$(beside_runtime "$missing_symbols" "$library")
grep --fixed-strings "$library" <<<"$info" || fail "lamina info does not name $library: $info"
if grep --quiet '^Chain hip' <<<"$info"; then fail "auto chose hip without a device"; fi

case $runtime in
  conda-*)
    version=${runtime#conda-}
    expected="HIP ${version%.*}\.[0-9]+ .* no device"
    [ -z "$missing" ] || fail "the runtime lacks $missing"
    ;;
  apt-5) expected='HIP 5\.[0-9]+\.[0-9]+ .* too old' ;;
esac
grep --quiet --extended-regexp "unavailable: $expected" <<<"$info" ||
  fail "lamina info does not say '$expected'"
