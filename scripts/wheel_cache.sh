#!/usr/bin/env bash
# For scripts to source: a cache of folders that are made from wheels.

# print_cached NAME FILL prints the folder NAME. If it is missing, `FILL PIP SCRATCH TARGET` first
# makes it at TARGET, so that an interrupted download leaves nothing in its place.
print_cached() {
  local cache=${XDG_CACHE_HOME:-$HOME/.cache}/lamina/python
  local folder=$cache/$1
  if [[ ! -d $folder ]]; then
    mkdir -p "$cache"
    scratch=$(mktemp -d -p "$cache")
    trap 'rm -rf "$scratch"' EXIT
    "${PYTHON:-python3}" -m venv "$scratch/pip"
    "$2" "$scratch/pip/bin/pip" "$scratch" "$scratch/part" >&2
    mv --no-target-directory "$scratch/part" "$folder"
  fi
  echo "$folder"
}
