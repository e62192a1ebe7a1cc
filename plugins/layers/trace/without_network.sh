#!/bin/sh
# Runs a command with a loopback network of its own, since Tracy's client broadcasts its presence.
if ! unshare --map-root-user --net ip link set lo up; then
  echo "skipped: this needs 'ip' and the right to make a network namespace"
  exit 77
fi
exec unshare --map-root-user --net sh -c 'ip link set lo up && exec "$@"' sh "$@"
