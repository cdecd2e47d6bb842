/* kernels/cuda/step.cuh: the slots and the current step, as kernels see them.
 * All of it is device memory at fixed addresses, so a recorded graph serves any plan. It is
 * complete before a step's first operation starts, and may be read before await_inputs(). */
#pragma once
#include <cuda_runtime.h>

#include <cmath>
#include <cstring>

extern "C" {
#include "common/random.h"
#include "kernels/backend.h"
#include "kernels/scratch.h"
}

namespace ls
{

struct slot_settings {
    ls_sampling sampling;
    int prompt_tokens;
    int vocabulary; /* As in ls_admission. */
    bool edited;
    bool plain; /* Needs neither edits nor filters. */
    float mirostat_mu;
    ls_rule_sizes rules;
    uint32_t generation;
};

struct step_token {
    int id, slot, position;
    int block;    /* Where its key and value go. */
    int ends_row; /* Nothing after it in its block has been written. */
};

struct step_output {
    int token; /* Index among the step's tokens. */
    int slot;
    int position; /* That it is about. */
    int sample;
    int verifies;     /* A draft has its position. */
    int sample_index; /* Counts the step's outputs that sample. */
};

/* A row that speculates. */
struct step_verdict {
    int slot;
    int output, position; /* Of its first sample. */
    int draft_count, planned_end;
    ls_range proposals; /* Of the result's. */
};

/* After such a row: the slot's newest token's position, and how far that is short of the plan's. */
struct slot_end {
    int cursor, lag;
};

/* One of the equal parts of the context of a short row's token. Its parts are adjacent. */
struct decode_part {
    int row, slot, position;
    int index, count;
    int earlier; /* So many tokens before it are of this step too, and not in the cache yet. */
};

/* A longer row's queries for one KV head are numbered token by token, and within a token head by
 * head. A tile is a run of them, so that keys and values are read once for a whole group. */
constexpr int TILE_QUERIES = 128;
struct prefill_tile {
    int slot, position, token_count, first_token; /* Of the row. */
    int first_query;
};

struct step_header {
    int tokens, outputs, decode_parts;
    ls_output *results;           /* Host memory, mapped. */
    ls_alternative *alternatives; /* Likewise; LS_LOGPROBS_MAX for each output. */
};

struct step_state {
    step_header *header;
    step_token *tokens; /* [group][step_tokens]; the groups' differ only in their blocks. */
    float2 *turns[2];   /* For each rope, [token][width / 2]: scaled cosine and sine. */
    step_output *outputs;
    step_verdict *verdicts;
    decode_part *decode_parts;
    prefill_tile *prefill_tiles;

    slot_settings *slots;
    slot_end *ends;
    int *histories; /* [slot][context_tokens] */
    int *tables;    /* [group][slot][table_blocks] */
    int *all_rules; /* [slot][rule_words] */
    int context_tokens, table_blocks, rule_words;
    int groups, slot_count, step_tokens;

    /* The state as a layer of that group sees it. */
    __host__ __device__ step_state of_group(int group) const
    {
        step_state it = *this;
        it.tokens += (size_t)group * step_tokens;
        it.tables += (size_t)group * slot_count * table_blocks;
        return it;
    }

    __device__ int *history(int slot) const
    {
        return histories + (size_t)slot * context_tokens;
    }

    __device__ int *rules(int slot) const
    {
        return all_rules + (size_t)slot * rule_words;
    }

    __device__ int *table(int slot) const
    {
        return tables + (size_t)slot * table_blocks;
    }
};

} // namespace ls
