#!/usr/bin/env bash
# fetch_rocm.sh 6.3|6.4|7: unpacks that runtime of AMD's into the user's cache, unless it is there.
# Nothing is installed. The link `library`, to libamdhip64, is made last and marks it complete.
set -euo pipefail
runtime=$1 folder=${XDG_CACHE_HOME:-$HOME/.cache}/lamina/rocm-$1

fetch_from_conda_forge() {
  command -v micromamba >/dev/null || { echo "micromamba is not installed" >&2 && return 1; }
  micromamba create --quiet --yes --prefix "$PWD/root" --override-channels --channel conda-forge \
    hip-runtime-amd=6.3.3
  ln -s root/lib/libamdhip64.so.6 library
}

# fetch_from_debian PACKAGE VERSION_PREFIX. This machine's apt gives only the mirror and the keys.
# The lists are private and count nothing as installed, so the package comes with its own glibc.
fetch_from_debian() {
  local package=$1 prefix=$2 mirror suite plan
  # shellcheck disable=SC2016 # apt expands it
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
  [[ $mirror ]] || { echo "apt knows no mirror of Debian" >&2 && return 1; }
  mkdir -p apt/{lists/partial,cache,parts,packages}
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
    plan=$("${apt[@]}" install --simulate --no-install-recommends --target-release $suite \
      "$package" 2>/dev/null | awk '$1 == "Inst" { print $2 "=" substr($3, 2) }') || continue
    [[ $plan == *"$package=$prefix"* ]] && break
  done
  [[ $plan == *"$package=$prefix"* ]] || { echo "Debian cannot install $package $prefix*" >&2 && return 1; }
  (cd apt/packages && xargs "${apt[@]}" download <<<"$plan")
  for package in apt/packages/*.deb; do dpkg-deb --extract "$package" root; done
  rm -r apt
  # HIP looks for its compiler in ../lib, and reports no device without it.
  ln -s x86_64-linux-gnu root/usr/lib/lib
  ln -s "$(compgen -G 'root/usr/lib/x86_64-linux-gnu/libamdhip64.so.[0-9]')" library
}

mkdir -p "$(dirname "$folder")"
exec 9>"$folder.lock"
flock 9
[[ ! -e $folder/library ]] || exit 0
echo "Fetching ROCm $runtime into $folder" >&2
rm -rf "$folder"
mkdir "$folder"
cd "$folder"
case $runtime in
  6.3) fetch_from_conda_forge ;;
  6.4) fetch_from_debian libamdhip64-6 6.4. ;;
  7) fetch_from_debian libamdhip64-7 7. ;;
  *) echo "usage: fetch_rocm.sh 6.3|6.4|7" >&2 && exit 2 ;;
esac
