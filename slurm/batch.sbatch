#!/bin/bash
# usage: sbatch [SBATCH_OPTION ...] batch.sbatch MODEL INPUT OUTPUT [OPTION ...]
#
# Answers a file of requests, and requeues itself until all have a record. The options go to
# `lockstep batch`. Ask for one task for each GPU. See docs/slurm.md.
#
#SBATCH --job-name=lockstep-batch
#SBATCH --output=lockstep-batch-%j.log
#SBATCH --open-mode=append
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --time=4:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
set -u

say() { echo "batch.sbatch: $*" >&2; }

if (($# < 3)) || [[ $1 == -* || $2 == -* || $3 == -* || ! -v SLURM_JOB_ID ]]; then
    say "usage: sbatch batch.sbatch MODEL INPUT OUTPUT [OPTION ...]"
    exit 2
fi
model=$1 input=$2 results=$3
lockstep=${LOCKSTEP:-lockstep}
read -ra launcher <<<"${LOCKSTEP_LAUNCHER:-srun --mpi=pmix --kill-on-bad-exit}"
device=${SLURM_GPUS_ON_NODE:+cuda}
export SRUN_CPUS_PER_TASK=${SLURM_CPUS_PER_TASK:-1} # Not every release passes it on.

# A requeued job numbers its steps anew, and PMIx fails on the socket that a killed step of the same
# number has left. So use up the old numbers.
for ((old = 0; old < ${SLURM_RESTART_COUNT:-0}; old++)); do srun --mpi=none true; done

# Passes the signal on, again and again, since ranks that have yet to start would miss it. Either
# signal stops a batch, and some builds of mpirun pass on only the second.
# shellcheck disable=SC2317
stop() {
    for try in {0..119}; do
        kill "-USR$((1 + try % 2))" "$step" 2>/dev/null || return
        sleep 0.5
    done
    kill -KILL "$step"
}

size() { stat --dereference --format %s "$results" 2>/dev/null || echo 0; }

before=$(size)
"${launcher[@]}" "$lockstep" batch --model "$model" -i "$input" -o "$results" \
    --device "${device:-auto}" "${@:4}" &
step=$!
trap stop USR1 TERM
wait $step # A signal ends this wait; the next has the step's own code.
wait $step
code=$?
trap '' USR1
# The files have the last word: srun can exit with 0 when it has failed to start a task.
if ((code == 0)); then "$lockstep" progress -i "$input" -o "$results" || code=$?; fi

hopeless='^(2|74|127)$' # No later run would do better.
# A line for each run in a row that has added nothing.
idle=$(dirname "$results")/.$(basename "$results").idle
if ((code == 0 || $(size) != before)); then
    rm -f "$idle"
elif [[ ! $code =~ $hopeless ]]; then
    echo "$code" >>"$idle"
fi
if [[ $code =~ $hopeless ]] || [[ -f $idle && $(wc -l <"$idle") -ge 3 ]]; then
    rm -f "$idle"
    say "giving up with code $code; mend what the log names above, and submit the same command"
    exit $code
elif ((code != 0)); then
    say "stopped with code $code; the job goes back in the queue, unless it was cancelled"
    scontrol requeue Incomplete "$SLURM_JOB_ID" ||
        say "Slurm will not requeue this job; submit the same command to resume it"
    exit 75
fi
