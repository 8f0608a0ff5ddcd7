#!/usr/bin/env bash
# Runs cargo-mutants over both rule crates. Arguments go to cargo-mutants.
set -euo pipefail
cd "$(dirname "$0")/../.."

cargo=${CARGO:-cargo}
version=27.1.0
tools=${XDG_CACHE_HOME:-$HOME/.cache}/bootc-rollout/cargo-mutants-$version
[[ -x $tools/bin/cargo-mutants ]] || "$cargo" install --locked --version "$version" --root "$tools" cargo-mutants
export PATH=$tools/bin:$PATH RUST_BACKTRACE=0
out=${CARGO_TARGET_DIR:-$PWD/target}/mutants
mkdir -p "$out"
unset CARGO_TARGET_DIR
set -- --package bootc-agent-rules --package bootc-coordinator-rules --output "$out" "$@"

# The tables catch most in a few seconds each. Only what they miss is worth the property tests and the plugin's.
"$cargo" mutants "$@" -- -- --skip invariants ||
    "$cargo" mutants "$@" --iterate --test-package bootc-agent-rules,bootc-coordinator-rules,kubectl-bootc
