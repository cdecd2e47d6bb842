#!/usr/bin/env bash
# A private Slurm of two nodes, for support/cluster.py. It is the first process of new namespaces
# for processes, mounts, the network and the host's name, so nothing of it is seen outside, and all
# of it ends when its standard input does. It runs in the folder that has slurm.conf.
set -euo pipefail
PATH=$PATH:/usr/sbin

printf '127.0.0.1 localhost\n10.77.0.1 n1\n10.77.0.2 n2\n' >hosts
mount --bind hosts /etc/hosts
mount -t tmpfs none /dev/shm
mount -t tmpfs -o mode=755 none /run
mkdir /run/{munge,state,n1,n2}
for card in {0..7}; do mknod "/run/gpu$card" c 1 3; done
echo 'Name=gpu File=/run/gpu[0-7]' >gres.conf
# Control groups go unused, but Slurm's plugin for version 2 would ask systemd for one.
echo CgroupPlugin=cgroup/v1 >cgroup.conf

# This host is n2, with the controller and the users. Jobs begin on n1, across a cable.
touch /run/n1.{net,uts}
unshare --net=/run/n1.net --uts=/run/n1.uts hostname n1
n1=(nsenter --net=/run/n1.net --uts=/run/n1.uts)
hostname n2
ip link add cable type veth peer name cable netns /run/n1.net
up() { printf 'address add %s/24 dev cable\nlink set cable up\nlink set lo up\n' "$1"; }
up 10.77.0.1 | "${n1[@]}" ip -batch -
up 10.77.0.2 | ip -batch -

mungekey --create --keyfile /run/munge/key
munged --key-file /run/munge/key --seed-file /run/munge/seed --log-file /run/munge/log
slurmctld -D -c &>slurmctld.log &
until scontrol ping &>/dev/null; do sleep 0.1; done
"${n1[@]}" slurmd -D -N n1 &>n1.log &
slurmd -D -N n2 &>n2.log &
echo started
read -r || true
