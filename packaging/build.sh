#!/usr/bin/env bash
# Builds the three programs as static release binaries.
set -euo pipefail
cd "$(dirname "$0")/.."
source packaging/common.sh

cargo=${CARGO:-cargo}
command -v "$cargo" >/dev/null || fail "cargo is missing; install Rust 1.95 or later"
[[ -d $("${RUSTC:-rustc}" --print target-libdir --target "$target") ]] ||
    fail "Rust's standard library for $target is missing; run: rustup target add $target"

# The explicit target keeps the flag away from procedural macros, which cannot be static.
# One build serves all three: link-time optimisation drops what a program does not use.
RUSTFLAGS="${RUSTFLAGS:-} -C target-feature=+crt-static" "$cargo" build --locked --release \
    --target "$target" --target-dir "$out" \
    --package bootc-agent --package bootc-coordinator --package kubectl-bootc
