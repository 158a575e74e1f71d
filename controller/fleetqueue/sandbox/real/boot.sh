# A node's first process. When its input ends it exits, and the kernel ends all that the node runs.
# It starts in the directory that nodes.py fills, which it may not be able to reach by a full path.
set -eu
name=$1 address=$2 pods=$3 gateway=$4 cpus=$5 memory_kib=$6
[ $$ = 1 ] || exec unshare --mount --pid --net --uts --ipc --fork --kill-child \
  sh boot.sh "$@" 3</proc/self/ns/net

# A root of its own, on a disk that outlasts a stop. The host's files are there only to be read.
root=disks/$address
bind() {
  if [ -d "$1" ]; then mkdir -p "$root$2"; else touch "$root$2"; fi
  mount --no-canonicalize --rbind "$1" "$root$2"
}
mkdir -p "$root"
mount --no-canonicalize --bind "$root" "$root"
rm -rf "$root/run" "$root/tmp"
(cd -P "$root" && mkdir -p dev/pts dev/shm etc host proc run tmp var/lib var/log && ln -sfn /run var/run)
for path in /usr /bin /sbin /lib /lib64 /etc/alternatives /etc/protocols /sys; do
  [ ! -e $path ] || bind $path $path
done
for device in full null random tty urandom zero; do bind /dev/$device /dev/$device; done
bind tools /opt/tools
bind registries /etc/registries
bind "config/$name" /etc/node
bind disks/shared /mnt/shared
mount --no-canonicalize -t proc proc "$root/proc"
cd -P "$root"
pivot_root . host
cd /
umount --lazy /host
findmnt --raw --noheadings --output TARGET | grep -E '^/(usr|s?bin|lib|etc|opt|sys)' |
  while read -r path; do mount -o remount,bind,ro "$(printf %b "$path")"; done
mount -t devpts -o newinstance,ptmxmode=0666 devpts /dev/pts
ln -sf pts/ptmx /dev/ptmx
ln -sfn /proc/self/fd /dev/fd

# The kubelet reports the machine that these files describe.
mount -t tmpfs machine /sys/devices/system
seq -f /sys/devices/system/cpu/cpu%g 0 $((cpus - 1)) | xargs mkdir -p
sed "s/^MemTotal:.*/MemTotal: $memory_kib kB/" /proc/meminfo >/run/meminfo
mount --bind /run/meminfo /proc/meminfo
mount --make-rshared /

busybox hostname "$name"
tr -d - </proc/sys/kernel/random/uuid >/etc/machine-id
echo 'PRETTY_NAME="fleetqueue sandbox"' >/etc/os-release
echo root:x:0:0::/:/bin/sh >/etc/passwd
echo "127.0.0.1 localhost" >/etc/hosts
: >/etc/resolv.conf

link=$address
outside() { nsenter --net=/proc/self/fd/3 "$@"; }
outside ip link delete "$link" 2>/dev/null || true # the kernel removes the last boot's lazily
outside ip link add "$link" type veth peer name eth0 netns 1
outside ip link set "$link" up
outside ip route add "$address" dev "$link" src "$gateway"
outside ip route add "$pods" via "$address" dev "$link" onlink src "$gateway"
exec 3<&-
ip link set lo up
ip link set eth0 up
ip address add "$address/32" dev eth0
ip route add default via "$gateway" dev eth0 onlink
echo 1 >/proc/sys/net/ipv4/ip_forward

keep() { while :; do "$@" || true; sleep 1; done & }
keep containerd --config=/etc/node/containerd.toml
keep /opt/tools/kube-proxy --config=/etc/node/kube-proxy.json
keep /opt/tools/kubelet --config=/etc/node/kubelet.json --kubeconfig=/etc/node/kubelet.kubeconfig \
  --node-ip="$address" --housekeeping-interval=1m
cat >/dev/null
