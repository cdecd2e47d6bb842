#include "cli/commands/bench/step_cases.h"

#include <stdlib.h>
#include <string.h>

#define BATCH_MAX 4096
#define TOKENS_MAX 6000000 /* Of a case: its ids, of up to 5 bytes, must fit one message. */
#define DECODE_STEPS 32
#define PREFILL_STEPS 5
#define FILLING_STEP_TOKENS 8192  /* While a decode case builds its contexts. */
#define PREFILL_STEP_TOKENS 16384 /* A larger prefill case takes several steps. */

typedef struct list {
    int count;
    int items[LS_CASES_MAX];
} list;

/* Both give 0 for an item that is wrong. */
static int read_phase(const char *item, size_t size)
{
    return size == 6 && !memcmp(item, "decode", size)    ? 'd'
           : size == 7 && !memcmp(item, "prefill", size) ? 'p'
                                                         : 0;
}

static int read_number(const char *item, size_t size)
{
    return size <= 9 && strspn(item, "0123456789") == size ? (int)strtol(item, NULL, 10) : 0;
}

static bool read_list(const char *text, int (*read_item)(const char *, size_t), int most, list *out)
{
    for (out->count = 0; out->count < LS_CASES_MAX; text++) {
        size_t size = strcspn(text, ",");
        int item = out->items[out->count++] = read_item(text, size);
        if (item < 1 || item > most)
            return false;
        text += size;
        if (*text == '\0')
            return true;
    }
    return false;
}

static int item_for(const list *items, int index)
{
    return items->items[items->count == 1 ? 0 : index];
}

static ls_status bad_numbers(const char *option, const char *text, int most, ls_error *err)
{
    return ls_fail(err, LS_ERR_OPTION,
                   "--%s cannot be \"%.200s\"; give a number from 1 to %d, or up to %d of them "
                   "with commas between",
                   option, text, most, LS_CASES_MAX);
}

ls_status ls_step_cases_read(const ls_options *options, ls_step_cases *self, ls_error *err)
{
    list phases, batches, lengths;
    const bool verifies = strcmp(options->phase, "verify") == 0;
    if (!read_list(verifies ? "decode" : options->phase, read_phase, 'p', &phases))
        return ls_fail(err, LS_ERR_OPTION,
                       "--phase cannot be \"%.200s\"; give decode or prefill, or up to %d of them "
                       "with commas between, or verify alone",
                       options->phase, LS_CASES_MAX);
    if (!read_list(options->batch, read_number, BATCH_MAX, &batches))
        return bad_numbers("batch", options->batch, BATCH_MAX, err);
    if (!read_list(options->length, read_number, TOKENS_MAX, &lengths))
        return bad_numbers("length", options->length, TOKENS_MAX, err);

    int count = self->count = LS_MAX(phases.count, LS_MAX(batches.count, lengths.count));
    if ((phases.count != 1 && phases.count != count) ||
        (batches.count != 1 && batches.count != count) ||
        (lengths.count != 1 && lengths.count != count))
        return ls_fail(err, LS_ERR_OPTION,
                       "--phase, --batch and --length list %d, %d and %d values; give each either "
                       "one value, or one for every case",
                       phases.count, batches.count, lengths.count);
    for (int i = 0; i < count; i++) {
        bool decode = item_for(&phases, i) == 'd';
        int usual = decode ? DECODE_STEPS : PREFILL_STEPS;
        self->items[i] =
            (ls_step_case){decode, item_for(&batches, i), item_for(&lengths, i),
                           ls_options_given(options, "steps") ? options->steps : usual};
        if ((int64_t)self->items[i].batch * self->items[i].length > TOKENS_MAX)
            return ls_fail(err, LS_ERR_OPTION,
                           "--batch %d times --length %d is past the %d tokens that one request "
                           "can bring; lower either",
                           self->items[i].batch, self->items[i].length, TOKENS_MAX);
    }
    return LS_OK;
}

/* Sizes. */

/* Tokens that each sequence of a decode case must be allowed, so that the first does not end before
 * the timed steps do. Prompts are assumed to get only half of each step's room. */
static int64_t decode_tokens(const ls_step_case *it, int step_tokens, int stages)
{
    int64_t room = LS_MAX(step_tokens - it->batch + 1, 1);
    int64_t filling_steps = 2 * LS_CEIL_DIV((int64_t)(it->batch - 1) * it->length, room);
    return filling_steps + 1 + LS_DECODE_WARMUPS + it->steps + ls_plans_in_flight(stages);
}

int ls_step_case_last_prompt(const ls_step_case *it)
{
    return LS_MAX(it->length - 1 - LS_DECODE_WARMUPS, 1);
}

void ls_step_cases_size(const ls_step_cases *self, ls_options *options)
{
    const int drafts = options->speculation.tokens;
    int64_t slots = 1, step_tokens = 1, context = 1;
    for (const ls_step_case *it = self->items; it < self->items + self->count; it++) {
        int64_t most = it->decode ? FILLING_STEP_TOKENS : PREFILL_STEP_TOKENS;
        step_tokens = LS_MAX(step_tokens, LS_MIN((int64_t)it->batch * it->length, most));
        slots = LS_MAX(slots, it->batch);
    }
    if (!ls_options_given(options, "max-num-seqs"))
        options->max_num_seqs = (int)slots;
    if (options->lora_random > 0 && !ls_options_given(options, "max-loras")) {
        options->lora.slots = (int32_t)LS_MIN(options->lora_random, slots);
        options->lora.places = LS_MAX(options->lora.places, options->lora.slots);
    }
    if (!ls_options_given(options, "max-num-batched-tokens"))
        options->max_num_batched_tokens =
            (int)LS_MAX(step_tokens, (2 + drafts) * options->max_num_seqs);

    for (const ls_step_case *it = self->items; it < self->items + self->count; it++) {
        int64_t decoded =
            decode_tokens(it, options->max_num_batched_tokens, options->pipeline_parallel_size);
        /* Room for the drafts in flight, and for real ones to be accepted. */
        decoded += drafts * (options->speculation.method == LS_METHOD_BLIND ? LS_STEPS_IN_FLIGHT + 1
                                                                            : decoded);
        context =
            LS_MAX(context, it->decode ? ls_step_case_last_prompt(it) + decoded : it->length + 1);
    }
    if (!ls_options_given(options, "max-model-len"))
        options->max_model_len = (int)LS_MIN(context, INT32_MAX);
}

static ls_status check_fit(const ls_step_case *it, int adapters, const ls_capacity *capacity,
                           ls_error *err)
{
    int tokens = it->decode ? ls_step_case_last_prompt(it) + 1 + LS_DECODE_WARMUPS + it->steps
                            : it->length + 1;
    if (tokens > capacity->context_tokens)
        return ls_fail(err, LS_ERR_OPTION,
                       "--length %d needs a context of %d tokens, and there are %d; raise "
                       "--max-model-len or leave it out",
                       it->length, tokens, capacity->context_tokens);
    if (!it->decode)
        return LS_OK;
    if (adapters > capacity->adapter_slots)
        return ls_fail(err, LS_ERR_OPTION,
                       "a step holds %d adapters, fewer than the %d of --lora-random; raise "
                       "--max-loras or leave it out",
                       capacity->adapter_slots, adapters);
    if (it->batch > LS_MIN(capacity->slots, capacity->step_tokens))
        return ls_fail(err, LS_ERR_OPTION,
                       "a step holds %d sequences, fewer than --batch %d; raise --max-num-seqs and "
                       "--max-num-batched-tokens, or leave them out",
                       LS_MIN(capacity->slots, capacity->step_tokens), it->batch);
    int64_t blocks = (int64_t)it->batch * ls_blocks_needed(capacity->groups, tokens);
    if (blocks > capacity->blocks)
        return ls_fail(err, LS_ERR_MEMORY,
                       "decoding %d sequences of %d tokens needs %jd KV blocks, and there are %d; "
                       "lower --batch or --length, or give the cache more memory",
                       it->batch, it->length, (intmax_t)blocks, capacity->blocks);
    return LS_OK;
}

static ls_status check_drafts_fit(const ls_step_case *it, const ls_capacity *capacity,
                                  ls_error *err)
{
    const int room = LS_MIN(capacity->step_drafts, capacity->step_tokens - it->batch);
    if (it->batch * capacity->row_drafts <= room)
        return LS_OK;
    return ls_fail(err, LS_ERR_OPTION,
                   "a step has room for %d drafts, fewer than %d for each of %d sequences; lower "
                   "--batch or --num-speculative-tokens",
                   room, capacity->row_drafts, it->batch);
}

ls_status ls_step_cases_check(const ls_step_cases *self, const ls_options *options,
                              const ls_capacity *capacity, ls_error *err)
{
    for (const ls_step_case *it = self->items; it < self->items + self->count; it++) {
        LS_TRY(check_fit(it, LS_MIN(options->lora_random, it->batch), capacity, err));
        if (options->speculation.method == LS_METHOD_BLIND)
            LS_TRY(check_drafts_fit(it, capacity, err));
    }
    return LS_OK;
}
