#!/usr/bin/env bash
# Runs the tests under cargo-nextest, which gets the arguments, and has it skip those whose input is not here.
set -euo pipefail
cd "$(dirname "$0")/.."

skips=()

# needs INPUT TEST: the input is a path if it has a slash, and else a program. Without it the test would fail.
needs() {
    if [[ $1 == */* && -e $1 ]] || command -v "$1" >/dev/null; then return; fi
    echo "No $1: skipping $2" >&2
    skips+=(--skip "$2")
}

needs ../shared/data/bootc/status inspect_reads_every_sample_of_bootc
needs ../shared/data/bootc/host-v1.schema.json the_status_fits_the_schema_of_bootc
needs ../shared/data/bootc-operator the_sample_pools_of_bootc_operator_pass_strict_validation
needs promtool promtool_finds_that_each_alert_fires_when_it_should_and_only_then
needs "$(tests/released.sh 2>/dev/null || echo ./the-last-release-in-git)" released::
needs systemd-analyze systemd_accepts_the_units

nextest=$(packaging/tool.sh cargo-nextest=0.9.132)/bin/cargo-nextest
# The tests run the workspace's programs, which cargo-nextest does not all build.
"${CARGO:-cargo}" build --locked --workspace --quiet
# The control planes share the cores, and take a fifth less of them with one thread each.
export GOMAXPROCS=1
exec "${CARGO_TARGET_DIR:-target}/debug/lend-api-servers" -- \
    "$nextest" nextest run --locked --workspace "$@" -- "${skips[@]}"
