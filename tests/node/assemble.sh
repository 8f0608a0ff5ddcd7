#!/bin/sh
# Usage: assemble.sh DIRECTORY
# Lays guest/ and DIRECTORY/files over the cached Debian, and leaves disk,
# kernel, initrd and pause.tar (the only layer of a pause image) in DIRECTORY.
set -eu

here=$(dirname "$(realpath "$0")")
if [ -z "${FAKEROOTKEY:-}" ]; then
    cache=${XDG_CACHE_HOME:-$HOME/.cache}/bootc-rollout
    debian=$cache/debian-$(sha256sum <"$here/bootstrap.sh" | cut -c 1-12).tar
    mkdir -p "$cache"
    # shellcheck disable=SC2016 # The inner shell expands them.
    flock "$debian.lock" sh -c '[ -e "$1" ] || "$0" "$1"' "$here/bootstrap.sh" "$debian"
    # The disk's files must belong to root, whoever makes it.
    exec fakeroot "$0" "$1" "$debian"
fi

cd "$1"
mkdir root
tar -xf "$2" -C root --exclude='./dev/*'
cp -R "$here/guest/." files/. root/
for unit in "$here"/guest/usr/local/lib/systemd/system/*; do
    ln -s "${unit#"$here/guest"}" root/etc/systemd/system/multi-user.target.wants/
done
# These only cost time, and emulated time is dear.
rm -r root/etc/systemd/system/timers.target.wants
for unit in getty.target ldconfig.service e2scrub_reap.service; do
    ln -sf /dev/null "root/etc/systemd/system/$unit"
done
echo guest >root/etc/hostname
echo '127.0.0.1 localhost guest' >root/etc/hosts
tr -d - </proc/sys/kernel/random/uuid >root/etc/machine-id
: >root/etc/resolv.conf

cp root/boot/kernel root/boot/initrd .
tar -cf pause.tar -C root/usr/bin busybox
mkfs.ext4 -q -E lazy_itable_init=0 -d root disk 3G
rm -rf root files
