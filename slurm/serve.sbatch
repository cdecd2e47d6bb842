#!/bin/bash
# usage: sbatch [SBATCH_OPTION ...] serve.sbatch MODEL ENDPOINT_FILE [OPTION ...]
#
# Serves a model to the cluster's network, on free ports. Once it is ready, its addresses are in
# ENDPOINT_FILE. Given no API key, it uses the one in ENDPOINT_FILE.key, which it makes.
# The options go to `lockstep serve`. Ask for one task for each GPU. See docs/slurm.md.
#
#SBATCH --job-name=lockstep-serve
#SBATCH --output=lockstep-serve-%j.log
#SBATCH --open-mode=append
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --time=4:00:00
#SBATCH --signal=B:USR1@120
set -eu

say() { echo "serve.sbatch: $*" >&2; }

if (($# < 2)) || [[ $1 == -* || $2 == -* || ! -v SLURM_JOB_ID ]]; then
    say "usage: sbatch serve.sbatch MODEL ENDPOINT_FILE [OPTION ...]"
    exit 2
fi
lockstep=${LOCKSTEP:-lockstep}
read -ra launcher <<<"${LOCKSTEP_LAUNCHER:-srun --mpi=pmix --kill-on-bad-exit}"
device=${SLURM_GPUS_ON_NODE:+cuda}
export SRUN_CPUS_PER_TASK=${SLURM_CPUS_PER_TASK:-1} # Not every release passes it on.

# A requeued job numbers its steps anew, and PMIx fails on the socket that a killed step of the same
# number has left. So use up the old numbers.
for ((old = 0; old < ${SLURM_RESTART_COUNT:-0}; old++)); do srun --mpi=none true; done

# Everyone on the cluster can reach the ports. A key in the options outranks this variable.
if [[ ! -v LOCKSTEP_API_KEY && ! -v VLLM_API_KEY && " ${*:3}" != *\ --api[-_]key* ]]; then
    [[ -s $2.key ]] || (umask 077 && od -An -N24 -tx1 -w24 /dev/urandom | tr -d ' ' >"$2.key")
    LOCKSTEP_API_KEY=$(head -n 1 "$2.key")
    export LOCKSTEP_API_KEY
    say "clients need the API key in $2.key"
fi

# In this shell's place, the launcher gets the warning of the time limit, and the server drains.
exec "${launcher[@]}" "$lockstep" serve --model "$1" --endpoint-file "$2" \
    --bind 'tcp://*:0' --host 0.0.0.0 --port 0 --device "${device:-auto}" "${@:3}"
