#!/bin/bash
# usage: sbatch [SBATCH_OPTION ...] acceptance.sbatch MODEL FOLDER [OPTION ...]
#
# Checks a site's GPUs: on 1, 2, 4 ... and all ranks, that a model's answers are those of the CPU,
# and how fast it runs; then the same for replicas of the fewest ranks, on all of them. FOLDER gets
# report.txt and each run's files. The options go to `lockstep batch` and `lockstep bench`.
# Ask for one task for each GPU. See docs/slurm.md.
#   LOCKSTEP_RANKS   the rank counts, as in "4 8 16" for a model that needs four cards
#   LOCKSTEP_CASES   the steps to time, each as PHASE:BATCH:LENGTH
#   LOCKSTEP_LOAD    each replica's requests, as PROMPTS:INPUT_LENGTH:OUTPUT_LENGTH
#
#SBATCH --job-name=lockstep-acceptance
#SBATCH --output=lockstep-acceptance-%j.log
#SBATCH --open-mode=append
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=8
#SBATCH --mem=0
#SBATCH --time=1:00:00
#SBATCH --no-requeue
set -u

# Of the differences from the CPU in a token's log-probability.
mean_allowed=0.1 worst_allowed=0.5

say() { echo "acceptance.sbatch: $*" >&2; }

if (($# < 2)) || [[ $1 == -* || $2 == -* || -z ${SLURM_JOB_ID-}${LOCKSTEP_RANKS-} ]]; then
    say "usage: sbatch acceptance.sbatch MODEL FOLDER [OPTION ...]"
    exit 2
fi
model=$1 folder=$2 options=("${@:3}")
lockstep=${LOCKSTEP:-lockstep}
read -ra launcher <<<"${LOCKSTEP_LAUNCHER:-srun --mpi=pmix --kill-on-bad-exit}"
device=${SLURM_GPUS_ON_NODE:+cuda}
export SRUN_CPUS_PER_TASK=${SLURM_CPUS_PER_TASK:-1} # Not every release passes it on.

read -ra counts <<<"${LOCKSTEP_RANKS-}"
if ((${#counts[@]} == 0)); then
    tasks=${SLURM_NTASKS:-$((SLURM_JOB_NUM_NODES * SLURM_NTASKS_PER_NODE))}
    for ((ranks = 1; ranks < tasks; ranks *= 2)); do counts+=("$ranks"); done
    counts+=("$tasks")
fi
phases='' batches='' lengths=''
for case in ${LOCKSTEP_CASES:-decode:1:1024 decode:64:1024 prefill:4:2048}; do
    IFS=: read -r phase batch length <<<"$case"
    phases+=,$phase batches+=,$batch lengths+=,$length
done
IFS=: read -r prompts input_length output_length <<<"${LOCKSTEP_LOAD:-1024:128:128}"
replicas=$((counts[-1] / counts[0]))

# A batch would resume, and pass on the results of an earlier day.
mkdir -p "$folder" || exit 74
if [[ $(ls -A "$folder") ]]; then
    say "$folder is not empty; give a new folder"
    exit 2
fi

report() { tee -a "$folder/report.txt"; }

# on RANKS ARGUMENT ...: runs lockstep on as few nodes as hold so many ranks.
on() {
    local place=(-n "$1") each=${SLURM_NTASKS_PER_NODE:-$1}
    if [[ ${launcher[0]} == *srun ]]; then
        local nodes=$((($1 + each - 1) / each))
        place+=(--nodes "$nodes" --ntasks-per-node $((($1 + nodes - 1) / nodes)))
    fi
    "${launcher[@]}" "${place[@]}" "$lockstep" "${@:2}" </dev/null
}

write_requests() {
    local prompt text='' settings='"temperature": 0, "max_tokens": 16, "ignore_eos": true'
    while read -r prompt; do
        text+="$prompt " # Each is longer than the last, up to several blocks of the cache.
        echo "{\"prompt\": \"${text% }\", $settings, \"logprobs\": 0, \"return_token_ids\": true}"
    done <<'END'
Once upon a time
there was a girl who lived by the
sea. Every morning she counted the boats: one, two, three,
four. One day a boat was missing, so she
ran to her father and said,
\"We have to go and look for it!\" They took a
lamp, some bread and a long rope, and walked along the beach until
it was dark. At last they saw
END
}

# answer NAME RANKS ARGUMENT ...
answer() {
    on "$2" batch --model "$model" -i "$folder/requests.jsonl" -o "$folder/answers-$1.jsonl" \
        --device "${device:-auto}" --max-model-len 256 "${options[@]}" "${@:3}" &&
        "$lockstep" progress -i "$folder/requests.jsonl" -o "$folder/answers-$1.jsonl" >&2
}

# Two sound runs may part at a near tie, so answers are compared up to the first token that differs.
# That one counts too: the best log-probability is about the same, whichever token has it.
compare() {
    awk -v mean_allowed=$mean_allowed -v worst_allowed=$worst_allowed '
        function list(name, into) {
            if (!match($0, "\"" name "\":\\[[^]]*")) return 0
            head = length(name) + 4
            return split(substr($0, RSTART + head, RLENGTH - head), into, ",")
        }
        {
            match($0, /line-[0-9]+/)
            request = substr($0, RSTART, RLENGTH)
            count = list("token_ids", ids)
            if (count == 0 || list("token_logprobs", scores) != count) errors++
        }
        FILENAME == ARGV[1] {
            for (i = 1; i <= count; i++) { id[request, i] = ids[i]; score[request, i] = scores[i] }
            tokens += count
            next
        }
        {
            for (i = 1; i <= count; i++) {
                gap = scores[i] - score[request, i]
                if (gap < 0) gap = -gap
                if (gap > worst) worst = gap
                sum += gap
                compared++
                if (ids[i] != id[request, i]) break
                same++
            }
        }
        END {
            if (errors || !compared) { print "FAIL: requests failed; see their records"; exit 1 }
            good = sum / compared <= mean_allowed && worst <= worst_allowed && 4 * same >= tokens
            printf "%s: %d of %d tokens as on the CPU; ", good ? "pass" : "FAIL", same, tokens
            printf "log-probabilities differ by %.4f, at most %.4f\n", sum / compared, worst
            exit !good
        }' "$folder/answers-cpu.jsonl" "$folder/answers-$1.jsonl"
}

# Speed-up and efficiency are against the fewest ranks that ran.
tabulate() {
    awk '
        function field(name, value) {
            match($0, "\"" name "\": *(\"[^\"]*\"|[^\",}]*)")
            value = substr($0, RSTART, RLENGTH)
            gsub(/^[^:]*: *"?|"$/, "", value)
            return value
        }
        BEGIN {
            printf "\nphase    batch  length  ranks   ms a step    tokens/s"
            print "  speed-up  efficiency  device"
        }
        {
            ranks = field("ranks"); rate = field("tokens_per_second")
            if (!(FNR in first)) { first[FNR] = rate; fewest[FNR] = ranks }
            rows[FNR] = rows[FNR] sprintf("%-7s %6d %7d %6d %11.3f %11.0f %9.2f %10.0f%%  %s\n",
                field("phase"), field("batch"), field("length"), ranks, field("ms"), rate,
                rate / first[FNR], 100 * rate / first[FNR] * fewest[FNR] / ranks, field("device"))
        }
        END { for (i = 1; i in rows; i++) printf "%s", rows[i] }' "$@" </dev/null
}

failures=0 speeds=()

# check TITLE COMMAND ...: the command's output, if it has any, is its verdict.
check() {
    local verdict
    if verdict=$("${@:2}"); then
        echo "$1: ${verdict:-pass}" | report
    else
        echo "$1: ${verdict:-FAIL: exit code $?; see the log of the job}" | report
        failures=$((failures + 1))
        return 1
    fi
}

# Each must leave its file, since srun can exit with 0 when it has failed to start a task.
examine() {
    local share=()
    [[ " ${options[*]} " != *' --share-gpu '* ]] || share=(--share-gpu)
    on "${counts[-1]}" doctor --device "${device:-auto}" "${share[@]}" >"$folder/doctor.txt" &&
        [[ -s $folder/doctor.txt ]]
}

answer_and_compare() { answer "$@" && compare "$1"; }

measure() {
    on "$1" bench step --model "$model" --device "${device:-auto}" --json --phase "${phases#,}" \
        --batch "${batches#,}" --length "${lengths#,}" "${options[@]}" >"$folder/speed-$1.jsonl" &&
        [[ -s $folder/speed-$1.jsonl ]]
}

# Every replica gets the load that one gets alone.
measure_replicas() {
    local count rate rates=()
    for count in 1 "$replicas"; do
        on $((count * counts[0])) bench throughput --model "$model" --device "${device:-auto}" \
            --json -dp "$count" --num-prompts $((count * prompts)) --input-len "$input_length" \
            --output-len "$output_length" "${options[@]}" >"$folder/throughput-$count.json" || return
        rate=$(grep -Po '"output_tokens_per_second": \K[^,]+' "$folder/throughput-$count.json") ||
            return
        rates+=("$rate")
    done
    awk -v one="${rates[0]}" -v all="${rates[1]}" -v count="$replicas" 'BEGIN {
        printf "pass: %.0f output tokens/s, and %.0f from one; efficiency %.0f%%\n",
            all, one, 100 * all / one / count }'
}

echo "$("$lockstep" --version | sed -n 1p), $model, ${SLURM_JOB_NODELIST:-$HOSTNAME}, $(date -u +%F)" | report
write_requests >"$folder/requests.jsonl"
check "hosts and links (doctor.txt)" examine
on_cpu=(--device cpu --max-num-seqs 8)
if check "reference on the CPU" answer cpu "${counts[0]}" "${on_cpu[@]}"; then
    for ranks in "${counts[@]}"; do
        check "answers, ranks=$ranks" answer_and_compare "$ranks" "$ranks"
        check "timing, ranks=$ranks" measure "$ranks" && speeds+=("$folder/speed-$ranks.jsonl")
    done
    if ((replicas > 1)); then
        check "answers, replicas=$replicas" \
            answer_and_compare replicas $((replicas * counts[0])) -dp "$replicas"
        check "throughput, replicas=$replicas" measure_replicas
    fi
    tabulate "${speeds[@]}" | report
fi
if ((failures)); then
    echo "NOT ACCEPTED: $failures of the checks failed" | report
    exit 1
fi
echo ACCEPTED | report
