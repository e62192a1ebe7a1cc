#!/usr/bin/env bash
# fetch_torch.sh VERSION prints a folder that holds `torch/`, with the headers and libraries of c10
# from that PyTorch's wheel. The wheel is downloaded once.
set -euo pipefail
# shellcheck source=scripts/wheel_cache.sh
source "$(dirname "${BASH_SOURCE[0]}")/wheel_cache.sh"
version=$1

unpack_c10() {
  local pip=$1 scratch=$2 target=$3
  "$pip" download --quiet --disable-pip-version-check --no-deps --no-cache-dir \
    --dest "$scratch" "torch==$version"
  unzip -q "$scratch"/torch-*.whl -d "$target" 'torch/include/c10/*' 'torch/lib/libc10*' \
    'torch/include/torch/headeronly/*' 'torch/utils/hipify/*'
}

print_cached "torch-$version" unpack_c10
