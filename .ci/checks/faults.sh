#!/bin/sh
# Every kind of write that tfctl makes, under kills, a full disk and a read-only one.
# Arguments go to the tests: "-kills 1000" kills at every step.
set -eu
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

root=$([ "$(id -u)" = 0 ] || echo sudo)
if ! command -v strace >/dev/null; then
	$root apt-get update -qq
	$root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends strace >/dev/null
fi
go build -o "$scratch/tfctl" ./cmd/tfctl
go test -c -o "$scratch/tests" ./cmd/tfctl
cd cmd/tfctl

# The tests mount their own small disks, where nothing else sees them.
isolated="unshare --mount $([ -z "$root" ] || echo --map-root-user)"
skipped='^$'
if ! $isolated sh -c 'mount -t tmpfs tmpfs "$1" && setpriv --bounding-set=-dac_override true' - "$scratch"; then
	echo "skipping full and read-only disks, since nothing can be mounted here; a limit on file size stands in"
	isolated='' skipped='^TestFault.*(Disk|Right)'
fi
if ! strace -o /dev/null true; then
	echo "skipping the kills that need strace, since nothing can be traced here"
	skipped="$skipped|^TestFault.*Kill"
fi
$isolated "$scratch/tests" -test.run '^TestFault' -test.skip "$skipped" -test.timeout 20m -tfctl "$scratch/tfctl" "$@"
