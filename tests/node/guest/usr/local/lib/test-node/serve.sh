#!/bin/sh
# Runs the test's commands, one a line. Each answer ends with a line that has the exit code.
set -eu

until [ -e /dev/virtio-ports/commands ]; do sleep 1; done
exec <>/dev/virtio-ports/commands >&0
echo '@@ booted'
while read -r command; do
    code=0
    sh -c "$command" </dev/null 2>&1 || code=$?
    printf '\n@@ exit %s\n' "$code"
done
