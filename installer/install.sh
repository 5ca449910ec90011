#!/bin/sh
# Installs tfctl and tftray, and starts the service.
#
#   install.sh [--prefix FOLDER] [--no-service] [SOURCE]
#
# SOURCE is a built tarball, an unpacked one or a checkout; the default is the one
# that holds this script. The programs go to FOLDER/bin, by default ~/.local/bin.
set -eu

fail() {
	printf 'install.sh: %s\n' "$1" >&2
	exit 1
}

# unpack ARCHIVE checks it against a SHA256SUMS beside it, if there is one.
unpack() {
	sums=$(dirname "$1")/SHA256SUMS
	if [ -f "$sums" ]; then
		digest=$(if command -v sha256sum >/dev/null; then sha256sum; else shasum -a 256; fi <"$1")
		grep -q "^${digest%% *} " "$sums" || fail "$1 does not match $sums"
	fi
	tar -xzf "$1" -C "$stage" --strip-components 1
}

# has_nvidia looks for the card too, since its driver may come later.
has_nvidia() {
	command -v nvidia-smi >/dev/null || [ -e /proc/driver/nvidia ] || grep -qs 0x10de /sys/bus/pci/devices/*/vendor
}

build() (
	command -v go >/dev/null || fail "building from a checkout needs Go"
	cd "$1"
	echo "Building; the first time takes a few minutes."
	if [ "$(uname)" = Darwin ]; then
		go build -tags metal -o "$stage/" ./cmd/...
	elif has_nvidia; then
		CGO_ENABLED=0 go build -tags cuda -o "$stage/" ./cmd/...
	else
		# With the CUDA lane, the status would always report a missing driver.
		echo "There is no NVIDIA GPU here, so this build is for the CPU."
		CGO_ENABLED=0 go build -o "$stage/" ./cmd/...
	fi
)

main() {
	prefix=$HOME/.local service=yes source=$(dirname "$0")
	[ -f "$source/tfctl" ] || source=$source/..
	while [ $# -gt 0 ]; do
		case $1 in
		--prefix) prefix=${2:?--prefix needs a folder} && shift ;;
		--no-service) service= ;;
		-*) fail "usage: install.sh [--prefix FOLDER] [--no-service] [TARBALL or CHECKOUT]" ;;
		*) source=$1 ;;
		esac
		shift
	done

	stage=$(mktemp -d)
	trap 'rm -rf "$stage"' EXIT
	trap 'exit 130' INT TERM # some shells run no EXIT trap when a signal ends them
	if [ -f "$source" ]; then
		unpack "$source"
	elif [ -f "$source/go.mod" ]; then
		build "$source"
	elif [ -f "$source/tfctl" ]; then
		cp "$source"/tf* "$stage"
	else
		fail "$source is neither a Twofold tarball nor a checkout"
	fi
	"$stage/tfctl" version || fail "$source does not run on $(uname -sm)"

	mkdir -p "$prefix/bin"
	for program in "$stage"/tf*; do
		# By a rename, since a running program cannot be written over.
		target=$prefix/bin/$(basename "$program")
		cp "$program" "$target.new"
		mv -f "$target.new" "$target"
	done
	printf 'Installed in %s\n' "$prefix/bin"
	case :$PATH: in
	*:"$prefix/bin":*) ;;
	*) printf 'That is not on your PATH. Run this, and put it in the profile of your shell:\n  export PATH="%s:$PATH"\n' "$prefix/bin" ;;
	esac
	if [ -n "$service" ]; then
		# A daemon that runs is the old version.
		"$prefix/bin/tfctl" service stop >/dev/null
		"$prefix/bin/tfctl" service install
	fi
}

main "$@"
