#!/bin/bash
# Records today's C headers, their layouts, their abidiff baseline and the committed programs in
# releases/VERSION, for the version in the top-level CMakeLists.txt. Never run it for a version that
# has been published.
set -euo pipefail
cd "$(dirname "$0")"
version=$(sed -n 's/^project(lamina VERSION \([0-9.]*\).*/\1/p' ../../../CMakeLists.txt)
release=releases/$version

mkdir -p "$release/include/lamina"
cp ../../../driver_api/include/lamina/*.h "$release/include/lamina"
python3 abi.py record "$release"
git -C ../../.. archive HEAD CMakeLists.txt LICENSE NOTICE cmake driver_api plugins samples \
  python/tests tools/lamina/tests docs ':!*_test.cpp' ':!samples/traces' ':!docs/images' \
  ':!python/tests/gpu' ':!python/tests/test_selection.py' | gzip -9n >"$release/programs.tar.gz"
touch "excused/$version.txt"
echo "Recorded cts/abi/frozen/$release. Commit it."
