#!/usr/bin/env bash
# fetch_torch.sh VERSION prints a folder that holds `torch/`, with the headers and libraries of c10
# from that PyTorch's wheel. The wheel is downloaded once.
set -euo pipefail
version=$1
cache=${XDG_CACHE_HOME:-$HOME/.cache}/lamina/python
folder=$cache/torch-$version

if [[ ! -d $folder ]]; then
  mkdir -p "$cache"
  scratch=$(mktemp -d -p "$cache")
  trap 'rm -rf "$scratch"' EXIT
  "${PYTHON:-python3}" -m venv "$scratch/pip"
  "$scratch/pip/bin/pip" download --quiet --disable-pip-version-check --no-deps --no-cache-dir \
    --dest "$scratch" "torch==$version" >&2
  unzip -q "$scratch"/torch-*.whl -d "$scratch/part" 'torch/include/c10/*' 'torch/lib/libc10*' \
    'torch/include/torch/headeronly/*' 'torch/utils/hipify/*'
  mv --no-target-directory "$scratch/part" "$folder"
fi
echo "$folder"
