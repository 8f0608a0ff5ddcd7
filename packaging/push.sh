#!/usr/bin/env bash
# Publishes the image that image.sh assembled, and prints its reference by digest.
set -euo pipefail
cd "$(dirname "$0")/.."
source packaging/common.sh

registry=${REGISTRY:-}
registry=${registry%/}
host=${registry%%/*}
# crane would take any other first component for an account on a public registry.
[[ $registry != *://* && $host == *[.:]* ]] ||
    fail "REGISTRY=$registry must be HOST[:PORT][/PATH], with no scheme, and with a dot in the host or a port"

crane=$(packaging/tool.sh crane=0.21.6)/bin/crane
"$crane" push "$out/image/oci" "$registry/$name:${TAG:-$version}"
