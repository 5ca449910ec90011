#!/bin/bash
# Runs every fuzz target: .ci/checks/fuzz.sh [TIME [PATTERN]], as in `.ci/checks/fuzz.sh 1m Reply`.
#
# Go's fuzzer cannot be given a seed, and a check must not fail by chance. So
# without a TIME each target runs a fixed series of changed copies of its seeds.
set -euo pipefail
time=${1:-} pattern=${2:-}

git grep -E "^func Fuzz[A-Za-z]*$pattern" -- '*_test.go' | sed -E 's|^(.*)/[^/]*:func (Fuzz[A-Za-z]*).*|./\1 \2|' | {
  if [ -z "$time" ]; then
    cut -d' ' -f1 | sort -u | TWOFOLD_MUTATIONS=100 xargs go test -run '^Fuzz'
    exit
  fi
  failed=0
  while read -r package target; do
    echo "== $package $target"
    go test "$package" -run '^$' -fuzz "^$target\$" -fuzztime "$time" -fuzzminimizetime 100x -parallel 1 < /dev/null || failed=1
  done
  exit $failed
}
