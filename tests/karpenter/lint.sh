#!/usr/bin/env bash
# Runs gofmt and go vet on the cloud provider. After build.sh, nothing has to be compiled for that.
set -euo pipefail
cd "$(dirname "$0")"
# shellcheck source=tests/karpenter/go.sh
source ./go.sh

unformatted=$(gofmt -l .)
if [[ -n $unformatted ]]; then
    echo "gofmt would change: $unformatted" >&2
    exit 1
fi
go vet .
