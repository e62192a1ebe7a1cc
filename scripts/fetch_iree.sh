#!/usr/bin/env bash
# fetch_iree.sh VERSION prints a folder that holds `iree/`, with that IREE's compiler and runtime,
# from their wheels. They are downloaded once.
set -euo pipefail
# shellcheck source=scripts/wheel_cache.sh
source "$(dirname "${BASH_SOURCE[0]}")/wheel_cache.sh"
version=$1

install_iree() {
  local pip=$1 target=$3
  "$pip" install --quiet --disable-pip-version-check --no-cache-dir --no-deps --no-compile \
    --target "$target" "iree-base-compiler==$version" "iree-base-runtime==$version"
}

print_cached "iree-$version" install_iree
