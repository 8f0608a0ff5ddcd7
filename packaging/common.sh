# shellcheck shell=bash disable=SC2034
# What the packaging scripts share. They run from the top of the checkout.

name=bootc-rollout
version=$(sed -n '/^\[workspace\.package\]/,/^\[/s/^version = "\(.*\)"$/\1/p' Cargo.toml)
target=${TARGET:-$(uname -m)-unknown-linux-gnu}
out=${CARGO_TARGET_DIR:-target}
binaries=$out/$target/release

fail() {
    echo "error: $*" >&2
    exit 1
}

# The target's architecture as an image names it.
case $target in
    x86_64-unknown-linux-*) architecture=amd64 ;;
    aarch64-unknown-linux-*) architecture=arm64 ;;
    *) fail "TARGET=$target is not supported; use x86_64-unknown-linux-gnu or aarch64-unknown-linux-gnu" ;;
esac

# pack DIR ENTRY...: writes a tar stream that depends on neither the time, the user nor the umask.
pack() {
    tar --create --format=gnu --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner \
        --mode=u=rwX,go=rX,a-s --directory "$@"
}

compress() {
    gzip --best --no-name
}
