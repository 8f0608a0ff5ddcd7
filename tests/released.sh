#!/usr/bin/env bash
# Unpacks the last release from this repository's history, and prints where.
# With --build it builds its daemons, and prints where those are.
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
if [[ ${1:-} != --build ]]; then
    echo "$out/source"
    exit
fi
if [[ ! -d $out/bin ]]; then
    (cd "$out/source" && CARGO_TARGET_DIR=$out/target CARGO_INCREMENTAL=0 "${CARGO:-cargo}" build --locked --quiet \
        --package bootc-agent --package bootc-coordinator)
    mkdir -p "$out/building"
    cp "$out"/target/debug/bootc-{agent,coordinator} "$out/building"
    mv "$out/building" "$out/bin"
    rm -rf "$out/target"
fi
echo "$out/bin"
