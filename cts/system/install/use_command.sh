#!/bin/bash
# Uses an installed `lamina` command in a folder of its own, as a user would.
# Usage: use_command.sh COMMAND
set -euo pipefail
trap 'echo "failed at line $LINENO: $BASH_COMMAND" >&2' ERR
unset LAMINA_CHAIN LAMINA_PLUGIN_PATH LAMINA_HIP_LIBRARY
lamina=$(realpath "$1")
traces=$(realpath "$(dirname "$0")/../../support/traces")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

[[ $("$lamina" info --chain host+arena) == *arena* ]]

gzip <"$traces/release-0.1.0.csv" >trace.csv.gz
"${CMAKE:-cmake}" -DLAMINA="$lamina" -DTRACE=trace.csv.gz -P "$traces/replay.cmake"
if ((${WITH_PAGE:-1})); then
  "$lamina" replay trace.csv.gz --html page.html >/dev/null
  grep -q '@license .*dygraphs' page.html
fi

# The program finds the installed library in itself, and the installed start-up module on its path.
# shellcheck disable=SC2016
"$lamina" run --chain host+arena sh -c '
  grep -o "/.*/liblamina-preload.so" /proc/$$/maps | head -1
  ls "${PYTHONPATH%%:*}/sitecustomize.py"
  echo "$LAMINA_CHAIN"' >seen
prefix=${lamina%/bin/lamina}
[[ $(<seen) == "$prefix"/*/liblamina-preload.so$'\n'"$prefix"/*/sitecustomize.py$'\nhost+arena' ]]
