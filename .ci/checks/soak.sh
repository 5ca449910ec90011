#!/bin/bash
# The soak's shortest form, with the daemon and its workers under the race detector.
set -euo pipefail

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

if ! command -v "$(go env CC)" > /dev/null; then
  [ "$(id -u)" = 0 ] && sudo= || sudo=sudo
  $sudo apt-get update -qq
  $sudo apt-get install -y -qq --no-install-recommends gcc libc6-dev
fi
# The detector needs cgo. Watching the CPU lane's arithmetic would leave no time for the rest.
CGO_ENABLED=1 go build -race -gcflags='twofold/cpu/...=-race=false' -o "$scratch" ./cmd/tfctl
go test -c -o "$scratch" ./daemon/soak
"$scratch/soak.test" -tfctl "$scratch/tfctl" -duration 15s -patience 5m
