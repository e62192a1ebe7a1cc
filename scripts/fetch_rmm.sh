#!/usr/bin/env bash
# fetch_rmm.sh VERSION prints a folder that holds that RMM's `librmm/` and `rapids_logger/`, from
# their wheels. They are downloaded once.
set -euo pipefail
# shellcheck source=scripts/wheel_cache.sh
source "$(dirname "${BASH_SOURCE[0]}")/wheel_cache.sh"
version=$1

install_librmm() {
  local pip=$1 target=$3
  "$pip" install --quiet --disable-pip-version-check --no-cache-dir --target "$target" \
    "librmm-cu13==$version"
}

print_cached "rmm-$version" install_librmm
