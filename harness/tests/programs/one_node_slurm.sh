#!/bin/sh
# Runs a command beside a Slurm of one node. It is for a network namespace of its own, since the
# daemons trust everyone.
set -eu
PATH=$PATH:/usr/sbin
ip link set lo up
# Slurm resolves names only if the machine has an address beside the usual one.
ip address add 127.0.0.2/8 dev lo
hostname localhost
mkdir slurm
export SLURM_CONF="$PWD/slurm/slurm.conf"
cat >"$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SlurmdParameters=config_overrides
StateSaveLocation=$PWD/slurm
SlurmdSpoolDir=$PWD/slurm
SlurmctldPidFile=$PWD/slurm/controller.pid
SlurmdPidFile=$PWD/slurm/node.pid
JobCompType=jobcomp/filetxt
JobCompLoc=$PWD/slurm/jobs
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=8192
PartitionName=only Nodes=localhost State=UP
END
slurmctld -D >slurm/controller.log 2>&1 &
slurmd -D >slurm/node.log 2>&1 &
timeout 60 sh -c 'until sinfo | grep -qw idle; do sleep 1; done'
"$@"
timeout 60 sh -c 'while squeue --noheader | grep -q .; do sleep 1; done'
