#!/bin/bash
# The entrypoint of both images: lockstep, with options from the variables of Aphrodite's image.
# Without a command it serves. See docs/containers.md.
set -euo pipefail

# Once for a job, not on each of its ranks.
say() { [[ ${PMIX_RANK:-0} != 0 ]] || echo "entrypoint: $*" >&2; }

die() {
    echo "entrypoint: error: $*" >&2
    exit 2
}

model_variables=(
    MODEL_NAME:model REVISION:revision DATATYPE:dtype KVCACHE:kv-cache-dtype
    CONTEXT_LENGTH:max-model-len NUM_GPUS:tensor-parallel-size QUANTIZATION:quantization
    GPU_MEMORY_UTILIZATION:gpu-memory-utilization ENFORCE_EAGER:enforce-eager
)
server_variables=(
    HOST:host PORT:port SSL_CERTFILE:ssl-certfile SSL_KEYFILE:ssl-keyfile
    KOBOLD_API:launch-kobold-api KOBOLD:launch-kobold-api
)

# Compose files pass on every variable, so an empty one counts as unset.
add_options() {
    local pair variable
    for pair; do
        variable=${pair%:*}
        [[ -z ${!variable:-} ]] || options+=("--${pair#*:}=${!variable}")
    done
}

# note_unused COMMAND VARIABLE...
note_unused() {
    local variable
    for variable in "${@:2}"; do
        [[ -z ${!variable:-} ]] || say "$variable changes nothing for $1"
    done
}

# Splits at spaces. Only a word that begins with a quote is quoted: Aphrodite passes on the quotes
# within {"a":1}. Nothing is expanded or run.
add_words() {
    local rest=$1 word="^[[:space:]]*('([^']*)'|\"([^\"]*)\"|([^[:space:]'\"][^[:space:]]*))"
    while [[ $rest =~ $word([[:space:]].*)?$ ]]; do
        options+=("${BASH_REMATCH[2]}${BASH_REMATCH[3]}${BASH_REMATCH[4]}")
        rest=${BASH_REMATCH[5]}
    done
    [[ $rest != *[^[:space:]]* ]] ||
        die "a quote in CMD_ADDITIONAL_ARGUMENTS does not close at the end of a word; mend it"
}

# A uid with no passwd entry has no HOME, or /. Open MPI needs that and TMPDIR, and downloads need
# a cache.
find_folders() {
    [[ -d ${TMPDIR:-/tmp} && -w ${TMPDIR:-/tmp} ]] || export TMPDIR=/dev/shm
    [[ -d ${HOME:-} && (-w $HOME || -d $HOME/.cache/huggingface) ]] || export HOME=${TMPDIR:-/tmp}
}

case ${1:-} in
--version | --help | -h) ;;
'' | -* | */*) set -- serve "$@" ;;
esac
command=("$1") options=()
[[ $1 != bench || $# -lt 2 ]] || command+=("$2")
shift ${#command[@]}

case ${command[*]} in
serve | run)
    [[ ${MODEL_NAME:-}${CMD_ADDITIONAL_ARGUMENTS:-}$* ]] ||
        die "no model is named; set MODEL_NAME to an id on the Hugging Face hub or a mounted folder"
    HOST=${HOST:-0.0.0.0} PORT=${PORT:-7860}
    add_options "${model_variables[@]}" "${server_variables[@]}"
    [[ -z ${ENDPOINT:-} ]] || say "ENDPOINT changes nothing: OpenAI's and KoboldAI's routes are served"
    ;;
generate | batch | run-batch | plan | 'bench step' | 'bench throughput')
    add_options "${model_variables[@]}"
    note_unused "${command[*]}" "${server_variables[@]%:*}" API_KEY
    ;;
*)
    note_unused "${command[*]}" "${model_variables[@]%:*}" CMD_ADDITIONAL_ARGUMENTS
    CMD_ADDITIONAL_ARGUMENTS=
    ;;
esac
# The other arguments stay out of the log, and API_KEY off the command line: they may hold secrets.
((${#options[@]} == 0)) || say "lockstep ${command[*]} ${options[*]}"
add_words "${CMD_ADDITIONAL_ARGUMENTS:-}"
if [[ ${API_KEY:-} ]]; then
    [[ ${LOCKSTEP_API_KEY:-$API_KEY} == "$API_KEY" ]] ||
        die "API_KEY and LOCKSTEP_API_KEY differ; unset one"
    export LOCKSTEP_API_KEY=$API_KEY
fi

find_folders
exec lockstep "${command[@]}" "${options[@]}" "$@"
