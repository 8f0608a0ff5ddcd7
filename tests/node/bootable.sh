#!/bin/sh
# Gives the Debian in the current directory the layout of a bootc image.
set -eu

modules=$(echo usr/lib/modules/*)
mv boot/kernel "$modules/vmlinuz"
mv boot/initrd "$modules/initramfs.img"

# Each update walks every file several times, under emulation.
rm -rf boot/* tmp/* run/* var/cache/* var/lib/apt var/lib/dpkg etc/apt usr/lib/dracut usr/lib/grub \
    usr/lib/x86_64-linux-gnu/gconv usr/lib/x86_64-linux-gnu/perl-base \
    usr/share/bash-completion usr/share/info usr/share/lintian usr/share/man usr/share/zoneinfo/*/
rm -rf usr/bin/ctr usr/bin/containerd-shim usr/bin/containerd-shim-runc-v1 usr/bin/grub* usr/sbin/grub* \
    usr/libexec/podman/* usr/lib/udev/hwdb.* usr/lib/systemd/system-generators/podman* \
    etc/systemd/system/*.wants/netavark* etc/systemd/system/*.wants/grub*
find usr/lib/cni -type f ! -name loopback -delete
(cd "$modules/kernel" && rm -rf drivers/infiniband drivers/scsi drivers/net/ethernet net/sched net/netfilter/ipvs)

mkdir -p sysroot usr/lib/bootc usr/lib/systemd/system/timers.target.wants
ln -s sysroot/ostree ostree
ln -s ../../../sysroot/ostree/bootc/storage usr/lib/bootc/storage
ln -s ../bootc-fetch-apply-updates.timer usr/lib/systemd/system/timers.target.wants/

# The root is read-only, and these are written to.
for directory in root opt; do
    mv "$directory" "var/$directory-files"
    ln -s "var/$directory-files" "$directory"
done
