#!/usr/bin/env bash
# Cargo compiles the workspace's own crates through this, so only they are instrumented and optimised, and the
# dependencies of an ordinary build serve as they are. Generic code, such as serde's, is compiled with its user.
exec "$@" -C opt-level=2 -C debug-assertions -C passes=sancov-module \
    -Cllvm-args=-sanitizer-coverage-{level=4,inline-8bit-counters,pc-table,trace-compares}
