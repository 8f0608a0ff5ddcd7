#!/usr/bin/env bash
# Unpacks the last release from this repository's history, and prints where.
set -euo pipefail
cd "$(dirname "$0")/.."

release=76f9d65
out=${CARGO_TARGET_DIR:-$PWD/target}/released/$release
git cat-file -e "$release^{commit}"
mkdir -p "$out"
exec 9>"$out/lock"
flock 9

if [[ ! -d $out/source ]]; then
    mkdir -p "$out/unpacking"
    git archive "$release" | tar -x -C "$out/unpacking"
    mv "$out/unpacking" "$out/source"
fi
echo "$out/source"
