#!/bin/bash
# usage: sbatch [SBATCH_OPTION ...] multinode.sbatch COMMAND [ARGUMENT ...]
#
# Checks every node and the links between them, then runs `lockstep COMMAND ARGUMENT ...` over all of
# them: as one model, or in replicas with -dp. Ask for one task for each GPU.
# See docs/slurm.md.
#
#SBATCH --job-name=lockstep-multinode
#SBATCH --output=lockstep-multinode-%j.log
#SBATCH --open-mode=append
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=8
#SBATCH --time=4:00:00
#SBATCH --signal=B:USR1@120
set -eu

say() { echo "multinode.sbatch: $*" >&2; }

if [[ ! ${1-} =~ ^(generate|serve|run|batch|run-batch|bench)$ || ! -v SLURM_JOB_ID ]]; then
    say "usage: sbatch multinode.sbatch generate|serve|batch|bench [ARGUMENT ...]"
    exit 2
fi
lockstep=${LOCKSTEP:-lockstep}
read -ra launcher <<<"${LOCKSTEP_LAUNCHER:-srun --mpi=pmix --kill-on-bad-exit}"
device=${SLURM_GPUS_ON_NODE:+cuda}
export SRUN_CPUS_PER_TASK=${SLURM_CPUS_PER_TASK:-1} # Not every release passes it on.

# A requeued job numbers its steps anew, and PMIx fails on the socket that a killed step of the same
# number has left. So use up the old numbers.
for ((old = 0; old < 2 * ${SLURM_RESTART_COUNT:-0}; old++)); do srun --mpi=none true; done

# The doctor tries the links of the same groups of ranks.
grid=() given=("$@")
for ((i = 0; i < $#; i++)); do
    [[ ${given[i]} =~ ^(-[dpt]p|--(data|pipeline|tensor)[-_]parallel[-_]size)(=.*)?$ ]] || continue
    grid+=("${given[i]}")
    [[ ${BASH_REMATCH[3]} ]] || grid+=("${given[i + 1]-}")
done

"${launcher[@]}" "$lockstep" doctor --device "${device:-auto}" "${grid[@]}" >&2 || {
    code=$?
    say "nothing was run; mend the problem above, or leave its node out with sbatch --exclude"
    exit $code
}

words=1
[[ $1 != bench ]] || words=2
# In this shell's place, the launcher gets the warning of the time limit.
exec "${launcher[@]}" "$lockstep" "${@:1:words}" --device "${device:-auto}" "${@:words+1}"
