#!/usr/bin/env bash
# Fuzzes each of $FUZZ_TARGETS, or else every target, for $FUZZ_SECONDS.
set -euo pipefail
cd "$(dirname "$0")/../.."

out=${CARGO_TARGET_DIR:-target}
seconds=${FUZZ_SECONDS:-180}
# To libFuzzer, 0 and anything unreadable mean no limit.
[[ $seconds =~ ^[1-9][0-9]*$ ]] || { echo "error: FUZZ_SECONDS=$seconds is not a number from 1" >&2; exit 1; }

# libFuzzer is C++.
if ! command -v "${CXX:-c++}" >/dev/null; then
    prefix=$(packaging/tool.sh gxx)
    export CXX=$prefix/bin/g++ LIBRARY_PATH=$prefix/lib LD_LIBRARY_PATH=$prefix/lib
fi
RUSTC_WORKSPACE_WRAPPER=$PWD/tests/fuzz/rustc.sh \
    "${CARGO:-cargo}" build --locked --workspace --features fuzz/libfuzzer --bin fuzz

known=$(FUZZ_TARGET='' "$out/debug/fuzz" 2>/dev/null | xargs || true)
for target in ${FUZZ_TARGETS:-$known}; do
    [[ " $known " == *" $target "* ]] || { echo "error: there is no target $target; there are: $known" >&2; exit 1; }
    work=$out/fuzz/$target
    mkdir -p "$work/corpus"
    if ! FUZZ_TARGET=$target FUZZ_CORPUS=$work/corpus "$out/debug/fuzz" "$work/corpus" -artifact_prefix="$work/" \
        -max_total_time="$seconds" -timeout=10 -max_len=8192 2>"$work/log"; then
        grep -v '^#' "$work/log" | tail -n 100 >&2
        echo "error: $target failed; repeat it with FUZZ_TARGET=$target $out/debug/fuzz FILE" >&2
        exit 1
    fi
    echo "$target: $(grep '^Done' "$work/log")"
done
