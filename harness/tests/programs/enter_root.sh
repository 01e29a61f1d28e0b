#!/bin/sh
# enter_root.sh ROOT USER COMMAND...: runs in a root, in new mount and process namespaces.
# It pivots, since Linux allows no user namespace after a chroot.
set -eu
root=$1 user=$2
shift 2

mount --bind "$root" "$root"
cd "$root"
mount --rbind /dev dev
mount --rbind /sys sys
mount -t proc proc proc
# How this host reaches its mirrors.
for shared in etc/hosts etc/resolv.conf etc/pip.conf etc/ssl/certs/ca-certificates.crt; do
    [ ! -e "/$shared" ] || cp "/$shared" "$shared"
done
pivot_root . mnt
umount --lazy /mnt
runuser -u "$user" -- env -C /home/user PATH=/usr/sbin:/usr/bin "$@"
