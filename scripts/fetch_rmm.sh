#!/usr/bin/env bash
# fetch_rmm.sh VERSION prints a folder that holds that RMM's `librmm/` and `rapids_logger/`, from
# their wheels. They are downloaded once.
set -euo pipefail
version=$1
cache=${XDG_CACHE_HOME:-$HOME/.cache}/lamina/python
folder=$cache/rmm-$version

if [[ ! -d $folder ]]; then
  mkdir -p "$cache"
  scratch=$(mktemp -d -p "$cache")
  trap 'rm -rf "$scratch"' EXIT
  "${PYTHON:-python3}" -m venv "$scratch/pip"
  "$scratch/pip/bin/pip" install --quiet --disable-pip-version-check --no-cache-dir \
    --target "$scratch/part" "librmm-cu13==$version" >&2
  mv --no-target-directory "$scratch/part" "$folder"
fi
echo "$folder"
