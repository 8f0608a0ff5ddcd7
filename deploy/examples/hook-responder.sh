#!/usr/bin/env bash
# Answers one hook: runs COMMAND with the node's name for each node that waits
# for HOOK, and lets the node go on if it succeeds. A failure is tried again,
# so COMMAND must be safe to repeat. It needs `list` and `patch` on Nodes.
#
#   hook-responder.sh smoke ./check-gpu
set -euo pipefail

if (($# < 2)); then
    echo "usage: $0 HOOK COMMAND..." >&2
    exit 2
fi
key=hook.bootc.dev/$1
shift

waiting='{range .items[?(@.metadata.annotations.bootc\.dev/reason=="WaitingForHook")]}'
waiting+='{.metadata.name} {.metadata.annotations.bootc\.dev/message}{"\n"}{end}'

while true; do
    # The message holds the very annotation that the node waits for.
    while read -r node message; do
        [[ $message =~ "$key"=(sha(256|512):[0-9a-f]+) ]] || continue
        answer=$key=${BASH_REMATCH[1]}
        if "$@" "$node" </dev/null; then
            kubectl annotate --overwrite node "$node" "$answer" || true
        fi
    done < <(kubectl get nodes --selector bootc.dev/managed --output "jsonpath=$waiting")
    sleep "${INTERVAL:-5}"
done
