#!/bin/sh
# Usage: bootstrap.sh simulated|real TARBALL
# Bootstraps the guest's Debian from the mirror that this machine's apt uses.
# shellcheck disable=SC2016 # apt fills in $(REPO_URI), and mmdebstrap passes the root as $1.
set -eu

variant=$1 tarball=$2
mirror=${DEBIAN_MIRROR:-$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | head -n 1)}
if [ -z "$mirror" ]; then
    echo "apt knows no Debian mirror: run apt-get update, or set DEBIAN_MIRROR" >&2
    exit 1
fi
# This machine's apt also knows whether that mirror is a snapshot, whose lists have expired.
check_expiry=true
eval "$(apt-config shell check_expiry Acquire::Check-Valid-Until/b)"

# Counting soft reboots takes systemd 256, so bookworm will not do.
bootstrap() {
    mmdebstrap --variant=apt --architectures=amd64 --format=tar \
        --aptopt="Acquire::Check-Valid-Until \"$check_expiry\"" --aptopt='APT::Default-Release "trixie"' \
        --include=linux-image-cloud-amd64,systemd-sysv,udev,dbus,containerd,runc,iproute2,busybox-static,jq \
        --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
        --customize-hook='cp "$1"/boot/vmlinuz-* "$1"/boot/kernel' \
        trixie "$tarball.part" "deb $mirror trixie main" "$@" \
        --customize-hook='rm -f "$1"/etc/resolv.conf "$1"/etc/apt/sources.list'
    mv "$tarball.part" "$tarball"
}

if [ "$variant" = simulated ]; then
    bootstrap --include=tiny-initramfs --customize-hook='chroot "$1" sh -c "mktirfs -o /boot/initrd -m no -M no \
        --include-modules=virtio_pci,virtio_blk,ext4 \$(ls /usr/lib/modules)"'
    exit
fi

# ostree and GRUB come from forky: bootc needs ostree 2025.3, trixie has 2025.2, and trixie's GRUB cannot read
# the boot entries that ostree writes. GRUB gets a small disk of its own, and boots the first entry of the next.
# ostree prepares a soft reboot only on a composefs root, and reads that setting from the initramfs.
export INITRD=No
bootstrap "deb $mirror forky main" \
    --setup-hook='printf "%s\n" "Package: src:ostree src:grub2 src:efivar" "Pin: release n=forky" "Pin-Priority: 995" \
        >"$1/etc/apt/preferences.d/forky"' \
    --include=ostree,ostree-boot,grub-pc-bin,dracut,skopeo,podman,zstd \
    --customize-hook='printf "[composefs]\nenabled = yes\n" >"$1/usr/lib/ostree/prepare-root.conf"' \
    --customize-hook='chroot "$1" sh -c "dracut --no-hostonly --zstd --nostrip \
        --modules \"base systemd systemd-initrd dracut-systemd rootfs-block ostree\" \
        --drivers \"virtio_blk erofs overlay loop\" /boot/initrd \$(ls /usr/lib/modules)"' \
    --customize-hook='printf "%s\n" "serial; terminal_output serial" "set root=hd1; set timeout=0" \
        "blscfg --path /boot/loader/entries" >"$1/tmp/grub.cfg"' \
    --customize-hook='chroot "$1" sh -c "modules=\"biosdisk ext2 serial terminal normal linux blsuki\"
        grub-mkstandalone --format=i386-pc --output=/tmp/core.img --locales= --fonts= --themes= \
            --modules=\"\$modules\" --install-modules=\"\$modules\" boot/grub/grub.cfg=/tmp/grub.cfg &&
        cat /usr/lib/grub/i386-pc/boot.img /tmp/core.img >/boot/loader && truncate --size=1M /boot/loader"'
