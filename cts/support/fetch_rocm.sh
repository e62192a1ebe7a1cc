#!/usr/bin/env bash
# fetch_rocm.sh 5.2|6.0|6.3|6.4|7: unpacks that runtime of AMD's into the user's cache, unless it is
# there, and prints the path of its libamdhip64. Nothing is installed. It exits 77 if this machine's
# package clients do not offer that runtime.
set -euo pipefail
runtime=${1:-}
folder=${XDG_CACHE_HOME:-$HOME/.cache}/lamina/rocm-$runtime

unavailable() {
  echo "ROCm $runtime cannot be had: $*" >&2
  exit 77
}

from_conda_forge() {
  command -v micromamba >/dev/null || unavailable "micromamba is not installed"
  micromamba create --quiet --yes --prefix "$PWD/root" --override-channels --channel conda-forge \
    "hip-runtime-amd=$1"
}

# plan_of APT...: what that command would install, as PACKAGE=VERSION.
plan_of() {
  "$@" --simulate --no-install-recommends 2>/dev/null |
    awk '$1 == "Inst" { gsub(/\[[^]]*\]/, ""); print $2 "=" substr($3, 2) }'
}

# unpack PLAN APT...
unpack() {
  local package
  xargs "${@:2}" download <<<"$1"
  for package in *.deb; do dpkg-deb --extract "$package" root; done
  rm ./*.deb
}

# The package, and whichever of its dependencies this machine lacks.
from_this_release() {
  local plan
  plan=$(plan_of apt-get install --reinstall "$1") || unavailable "apt cannot install $1"
  unpack "$plan" apt-get -qq -o APT::Sandbox::User=root
}

# from_debian_development PACKAGE VERSION_PREFIX. This machine's apt gives only the mirror and the
# keys. The lists are private and count nothing as installed, so the package brings its own glibc.
from_debian_development() {
  local wanted=$1=$2 mirror suite plan
  # shellcheck disable=SC2016 # apt expands it
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p) || true
  [[ $mirror ]] || unavailable "apt knows no mirror of Debian"
  mkdir -p apt/{lists/partial,cache,parts}
  touch apt/status
  for suite in sid experimental; do
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main"
  done >apt/sources.list
  local apt=(apt-get -qq -o Acquire::Retries=2 -o Acquire::Languages=none -o APT::Sandbox::User=root
    -o Dir::Etc::sourcelist="$PWD/apt/sources.list" -o Dir::Etc::sourceparts="$PWD/apt/parts"
    -o Dir::State::lists="$PWD/apt/lists" -o Dir::State::status="$PWD/apt/status"
    -o Dir::Cache="$PWD/apt/cache" -o Dir::Cache::pkgcache=pkgcache.bin)
  "${apt[@]}" update
  for suite in sid experimental; do
    plan=$(plan_of "${apt[@]}" install --target-release $suite "$1") || true
    [[ $plan != *"$wanted"* ]] || break
  done
  [[ $plan == *"$wanted"* ]] || unavailable "neither sid nor experimental can install $wanted*"
  unpack "$plan" "${apt[@]}"
  rm -r apt
  # HIP looks for its compiler in ../lib, and reports no device without it.
  ln -s x86_64-linux-gnu root/usr/lib/lib
}

case $runtime in
  5.2) fetch=(from_this_release libamdhip64-5) ;;
  6.0) fetch=(from_conda_forge 6.0.2) ;;
  6.3) fetch=(from_conda_forge 6.3.3) ;;
  6.4) fetch=(from_debian_development libamdhip64-6 6.4.) ;;
  7) fetch=(from_debian_development libamdhip64-7 7.) ;;
  *) echo "usage: fetch_rocm.sh 5.2|6.0|6.3|6.4|7" >&2 && exit 2 ;;
esac

mkdir -p "$(dirname "$folder")"
exec 9>"$folder.lock"
flock 9
# The link `library` is made last, and marks the folder as complete.
if [[ ! -e $folder/library ]]; then
  echo "Fetching ROCm $runtime into $folder" >&2
  rm -rf "$folder"
  mkdir "$folder"
  cd "$folder"
  "${fetch[@]}" >&2
  ln -s "$(find root -name 'libamdhip64.so.[0-9]' -print -quit)" library
fi
echo "$folder/$(readlink "$folder/library")"
