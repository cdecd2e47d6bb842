#!/bin/bash
# usage: sbatch [--array=0-7] [SBATCH_OPTION ...] array.sbatch MODEL INPUT OUTPUT [OPTION ...]
#
# Answers a file of requests in shards, one for each task of the array. Each writes to OUTPUT.parts/
# and requeues itself until it is done, and the last merges them into OUTPUT. The options go to
# `lockstep batch`. To run only some of N shards, set LOCKSTEP_SHARDS=N. See docs/slurm.md.
#
#SBATCH --job-name=lockstep-array
#SBATCH --output=lockstep-array-%A_%a.log
#SBATCH --open-mode=append
#SBATCH --array=0-7
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --time=4:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
set -u

say() { echo "array.sbatch: $*" >&2; }

if (($# < 3)) || [[ $1 == -* || $2 == -* || $3 == -* || ! -v SLURM_ARRAY_TASK_ID ]]; then
    say "usage: sbatch --array=0-7 array.sbatch MODEL INPUT OUTPUT [OPTION ...]"
    exit 2
fi
shard=$SLURM_ARRAY_TASK_ID shards=${LOCKSTEP_SHARDS:-$SLURM_ARRAY_TASK_COUNT}
if ((SLURM_ARRAY_TASK_MAX >= shards)); then
    say "shards count from 0; give --array=0-N, or set LOCKSTEP_SHARDS to their number"
    exit 2
fi
model=$1 input=$2 merged=$3 parts=$3.parts
results=$parts/$shard.jsonl
mkdir -p "$parts" || exit 74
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
    --device "${device:-auto}" "${@:4}" --shard "$shard/$shards" &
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
    # Not SLURM_JOB_ID, which for one of the tasks names the whole array.
    scontrol requeue Incomplete "${SLURM_ARRAY_JOB_ID}_$shard" ||
        say "Slurm will not requeue this job; submit the same command to resume it"
    exit 75
fi

# Tasks that end together take turns.
exec 9>>"$parts/.lock"
flock 9
report=$("$lockstep" merge -i "$input" -o "$merged" --results "$parts"/*.jsonl 2>&1)
code=$?
if ((code == 75)); then
    say "shard $shard/$shards is done; the last to end will merge, since for now ${report#*error: }"
    exit 0
fi
echo "$report" >&2
exit $code
