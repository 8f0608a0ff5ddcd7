#!/bin/sh
# Usage: assemble.sh simulated|real DIRECTORY
# Lays guest/, the variant's directory and DIRECTORY/files over the cached Debian. Leaves in DIRECTORY:
#   disk, kernel, initrd  that system, to boot directly
#   pause.tar             the only layer of a pause image
#   os.tar.gz, loader     if real: that system as the layer of a bootc image, and a disk with GRUB
set -eu

here=$(dirname "$(realpath "$0")")
variant=$1
if [ -z "${FAKEROOTKEY:-}" ]; then
    cache=${XDG_CACHE_HOME:-$HOME/.cache}/bootc-rollout
    debian=$cache/debian-$variant-$(sha256sum <"$here/bootstrap.sh" | cut -c 1-12).tar
    mkdir -p "$cache"
    # shellcheck disable=SC2016 # The inner shell expands them.
    flock "$debian.lock" sh -c '[ -e "$2" ] || "$0" "$1" "$2"' "$here/bootstrap.sh" "$variant" "$debian"
    # The disk's files must belong to root, whoever makes it.
    exec fakeroot "$0" "$variant" "$2" "$debian"
fi

cd "$2"
mkdir root
tar -xf "$3" -C root --exclude='./dev/*'
cp -R "$here/guest/." "$here/$variant/." files/. root/
for unit in root/usr/local/lib/systemd/system/*.service; do
    ln -s "${unit#root}" root/etc/systemd/system/multi-user.target.wants/
done
# These only cost time, and emulated time is dear.
rm -r root/etc/systemd/system/timers.target.wants
find root/usr/lib/systemd/system-generators -name 'systemd-*' -delete
for unit in getty.target ldconfig.service e2scrub_reap.service modprobe@.service dev-hugepages.mount \
    sys-kernel-debug.mount sys-kernel-tracing.mount sys-kernel-config.mount sys-fs-fuse-connections.mount \
    systemd-binfmt.service systemd-hwdb-update.service systemd-journal-catalog-update.service \
    systemd-udev-load-credentials.service systemd-sysusers.service; do
    ln -sf /dev/null "root/etc/systemd/system/$unit"
done
echo guest >root/etc/hostname
echo '127.0.0.1 localhost guest' >root/etc/hosts
tr -d - </proc/sys/kernel/random/uuid >root/etc/machine-id
: >root/etc/resolv.conf
cp root/boot/kernel root/boot/initrd .
tar -cf pause.tar -C root/usr/bin busybox

if [ "$variant" = real ]; then
    mv root/boot/loader .
    (cd root && "$here/bootable.sh")
    tar -c -C root . | gzip --fast >os.tar.gz
fi
mkfs.ext4 -q -E lazy_itable_init=0 -d root disk 3G
rm -rf root files
