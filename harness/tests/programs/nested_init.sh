#!/bin/sh
# The init of an emulated host. Its root is the real host's, and only the directory $shared keeps
# what is written. It runs $shared/script there.
set -eu
: "${shared:?comes from the command line of the kernel}"
/bin/busybox --install -s /bin
for module in /modules/*; do
    insmod "$module"
done

mkdir /host /scratch /new
# Without the cache, starting Python would take minutes.
mount -t 9p -o trans=virtio,msize=512000,ro,cache=loose host /host
mount -t tmpfs tmpfs /scratch
mkdir /scratch/upper /scratch/work
mount -t overlay -o lowerdir=/host,upperdir=/scratch/upper,workdir=/scratch/work overlay /new
mount -t proc proc /new/proc
mount -t sysfs sysfs /new/sys
mount -t devtmpfs devtmpfs /new/dev
mkdir /new/dev/shm
ln -s /proc/self/fd /new/dev/fd
mount -t 9p -o trans=virtio,msize=512000 shared "/new$shared"
exec switch_root /new /bin/sh -c "cd $shared; sh -ex script; echo status \$?"
