#!/usr/bin/env bash
# test_on_rocm.sh BUILD [CTEST_OPTION...]: fetches AMD's runtimes, and runs the tests on each.
set -euo pipefail
build=$1
shift
runtimes=()
for runtime in 6.3 6.4 7; do
  status=0
  "$(dirname "$0")/../cts/support/fetch_rocm.sh" $runtime >/dev/null || status=$?
  if ((status == 0)); then
    runtimes+=("$runtime")
  # Debian's suites move on, so only conda-forge's runtime has to be there.
  elif ((status != 77)) || [[ $runtime == 6.3 ]]; then
    exit 1
  fi
done
names=${runtimes[*]}
ctest --test-dir "$build" --tests-regex "^rocm\.(${names// /|})\." --no-tests=error \
  --output-on-failure "$@"
echo "Tested on ROCm $names, of 6.3 6.4 7."
