#!/bin/bash
# Runs the Metal shaders in the emulator, through the real host code. See docs/metal.md for what is left out.
set -euo pipefail

if [ "$(go env GOHOSTOS)/$(go env GOHOSTARCH)" != linux/amd64 ]; then
  echo "skipped: the Metal emulator runs on linux/amd64"
  exit 0
fi

if ! command -v clang++-16 > /dev/null; then
  [ "$(id -u)" = 0 ] && sudo= || sudo=sudo
  $sudo apt-get update -qq
  $sudo apt-get install -y -qq --no-install-recommends clang-16
fi

# A process emulates on one core, so two share the work.
first='^TestConformance$/^(goldens_from|tiny-ragged)'
go test -tags metal -short -timeout 30m ./metal/... -run "$first" &
other=$!
status=0
go test -tags metal -short -timeout 30m ./metal/... -skip "$first" || status=1
go test -tags metal ./daemon/worker -run 'EmulatedShaders|ACrashAtLoad' || status=1
wait $other && exit $status
