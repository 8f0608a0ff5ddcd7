#!/usr/bin/env bash
# Prints a directory with the program `karpenter` and its `crds.yaml`, building them into the user's cache if need be.
set -euo pipefail
cd "$(dirname "$0")"

cache=${XDG_CACHE_HOME:-$HOME/.cache}/bootc-rollout
sources=$(LC_ALL=C && cat ./*.go go.mod go.sum go.sh build.sh | sha256sum)
out=$cache/karpenter-${sources:0:12}

# Of several callers one builds and the others wait.
mkdir -p "$out"
exec 9>"$out.lock"
flock 9

if [[ ! -e $out/complete ]]; then
    echo "Building Karpenter into $out; the first time, that takes minutes" >&2
    # shellcheck source=tests/karpenter/go.sh
    source ./go.sh
    go build -ldflags='-s -w' -o "$out/karpenter" . >&2
    module=$(go list -m -f '{{.Dir}}' sigs.k8s.io/karpenter)
    cat "$module"/pkg/apis/crds/karpenter.sh_node{claims,pools}.yaml "$module"/pkg/test/v1alpha1/crds/*.yaml >"$out/crds.yaml"
    touch "$out/complete"
fi
echo "$out"
