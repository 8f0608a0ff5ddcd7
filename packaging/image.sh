#!/usr/bin/env bash
# Assembles the OCI image from the static binaries, without a container engine.
set -euo pipefail
shopt -s inherit_errexit
cd "$(dirname "$0")/.."
source packaging/common.sh

limit=$((15 * 1024 * 1024))
# Not this machine's own bundle, which may hold private authorities.
certificates=${CA_BUNDLE:-$(packaging/tool.sh ca-certificates=2026.10.18)/ssl/cacert.pem}
grep -qs 'BEGIN CERTIFICATE' "$certificates" || fail "$certificates is not a file of PEM certificates; check CA_BUNDLE"

rootfs=$out/image/rootfs
layout=$out/image/oci
archive=$out/image/$name.tar
rm -rf "$rootfs" "$layout" "$archive"
mkdir -p "$rootfs" "$layout/blobs/sha256"

install -m 755 "$binaries/bootc-agent" "$binaries/bootc-coordinator" "$rootfs"
install -m 644 LICENSE "$rootfs"
install -D -m 644 "$certificates" "$rootfs/etc/ssl/certs/ca-certificates.crt"

sha256() {
    sha256sum | cut -d ' ' -f 1
}

# Stores standard input as a blob, and prints its hash.
store() {
    local hash
    hash=$(tee "$layout/incoming" | sha256)
    mv "$layout/incoming" "$layout/blobs/sha256/$hash"
    echo "$hash"
}

size() {
    wc -c <"$layout/blobs/sha256/$1"
}

# describe TYPE HASH: prints the members of a blob's descriptor.
describe() {
    echo "\"mediaType\": \"application/vnd.oci.image.$1\", \"digest\": \"sha256:$2\", \"size\": $(size "$2")"
}

layer=$(pack "$rootfs" . | compress | store)
layer_size=$(size "$layer")
((layer_size < limit)) || fail "the image is $layer_size bytes compressed, over its limit of $limit"
diff_id=$(gzip --decompress <"$layout/blobs/sha256/$layer" | sha256)

# Keep the user and the command in step with deploy/Containerfile.
config=$(
    store <<EOF
{
  "architecture": "$architecture",
  "os": "linux",
  "config": {
    "User": "65532:65532",
    "Cmd": ["/bootc-coordinator"],
    "Labels": {
      "org.opencontainers.image.title": "$name",
      "org.opencontainers.image.version": "$version"
    }
  },
  "rootfs": {"type": "layers", "diff_ids": ["sha256:$diff_id"]}
}
EOF
)
manifest=$(
    store <<EOF
{
  "schemaVersion": 2,
  "mediaType": "application/vnd.oci.image.manifest.v1+json",
  "config": {$(describe config.v1+json "$config")},
  "layers": [{$(describe layer.v1.tar+gzip "$layer")}]
}
EOF
)
cat >"$layout/index.json" <<EOF
{
  "schemaVersion": 2,
  "mediaType": "application/vnd.oci.image.index.v1+json",
  "manifests": [{
    $(describe manifest.v1+json "$manifest"),
    "platform": {"architecture": "$architecture", "os": "linux"},
    "annotations": {"org.opencontainers.image.ref.name": "$name:$version"}
  }]
}
EOF
echo '{"imageLayoutVersion": "1.0.0"}' >"$layout/oci-layout"
# For tools that read only Docker's archive format.
cat >"$layout/manifest.json" <<EOF
[{"Config": "blobs/sha256/$config", "RepoTags": ["$name:$version"], "Layers": ["blobs/sha256/$layer"]}]
EOF

pack "$layout" oci-layout index.json manifest.json blobs >"$archive.partial"
mv "$archive.partial" "$archive"
echo "$archive: $name:$version, linux/$architecture, $layer_size bytes compressed, sha256:$manifest"
