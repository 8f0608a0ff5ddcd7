#!/usr/bin/env bash
# Packs the static binaries and the deployment files into tarballs, with checksums.
set -euo pipefail
cd "$(dirname "$0")/.."
source packaging/common.sh

dist=$out/dist
staging=$(mktemp -d)
trap 'rm -rf "$staging"' EXIT
mkdir -p "$dist"

# tarball NAME FILE...: packs the files and the licence under one directory.
tarball() {
    local top=$1
    shift
    mkdir "$staging/$top"
    cp -RL LICENSE "$@" "$staging/$top"
    pack "$staging" "$top" | compress >"$staging/$top.tar.gz"
    mv "$staging/$top.tar.gz" "$dist"
}

tarball "$name-$version-$target" "$binaries"/{bootc-agent,bootc-coordinator,kubectl-bootc}
tarball "$name-$version-deploy" deploy docs

# Tarballs of this version for other targets stay in the list.
cd "$dist"
sha256sum "$name-$version"-*.tar.gz | tee SHA256SUMS
