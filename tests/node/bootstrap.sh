#!/bin/sh
# Usage: bootstrap.sh TARBALL
# Bootstraps the guest's Debian from the mirror that this machine's apt uses.
set -eu

tarball=$1
# shellcheck disable=SC2016 # apt fills this in.
mirror=${DEBIAN_MIRROR:-$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | head -n 1)}
if [ -z "$mirror" ]; then
    echo "apt knows no Debian mirror: run apt-get update, or set DEBIAN_MIRROR" >&2
    exit 1
fi

# Counting soft reboots takes systemd 256, so bookworm will not do.
# shellcheck disable=SC2016 # mmdebstrap passes the root as $1.
mmdebstrap --variant=apt --architectures=amd64 --format=tar \
    --include=linux-image-cloud-amd64,tiny-initramfs,systemd-sysv,udev,dbus,containerd,runc,iproute2,busybox-static,jq \
    --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
    --customize-hook='chroot "$1" sh -c "mktirfs -o /boot/initrd -m no -M no \
        --include-modules=virtio_pci,virtio_blk,ext4 \$(ls /usr/lib/modules) && cp /boot/vmlinuz-* /boot/kernel"' \
    --customize-hook='rm -f "$1"/etc/resolv.conf "$1"/etc/apt/sources.list' \
    trixie "$tarball.part" "deb $mirror trixie main"
mv "$tarball.part" "$tarball"
