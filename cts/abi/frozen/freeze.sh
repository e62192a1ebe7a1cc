#!/bin/bash
# Records today's C headers, their layouts and their abidiff baseline in releases/VERSION, for the
# version in the top-level CMakeLists.txt. Never run it for a version that has been published.
set -euo pipefail
cd "$(dirname "$0")"
version=$(sed -n 's/^project(lamina VERSION \([0-9.]*\).*/\1/p' ../../../CMakeLists.txt)
release=releases/$version

mkdir -p "$release/include/lamina"
cp ../../../driver_api/include/lamina/*.h "$release/include/lamina"
python3 abi.py record "$release"
echo "Recorded cts/abi/frozen/$release. Commit it."
