/* Bytes that decode as a plan, masks or a result must encode to themselves, and a backend must be
 * able to run any plan that decodes. */
#include <assert.h>
#include <stdlib.h>

#include "common/memory.h"
#include "kernels/backend.h"

enum {
    VOCABULARY = 8,
    BLOCKS = 4,
    STEP_TOKENS = 24,
    HEAD = 4,
    MAGIC_AND_VERSION = 8
};

static const ls_backend_shape shape = {.capacity = {.slots = 3,
                                                    .context_tokens = 40,
                                                    .step_tokens = STEP_TOKENS,
                                                    .step_outputs = STEP_TOKENS,
                                                    .admitted_tokens = 40,
                                                    .blocks = BLOCKS,
                                                    .vocabulary = VOCABULARY,
                                                    .sampled_vocabulary = VOCABULARY - 1},
                                       .heads = {1, 1, HEAD},
                                       .rope = {.width = HEAD, .scale = 1}};

static void run(const ls_plan *plan)
{
    static ls_progress progress;
    const ls_backend_ops *cpu = &ls_backend_cpu;
    ls_error err;
    void *context;
    cpu->open(&(ls_backend_options){.progress = &progress}, &context, &err);
    cpu->configure(context, &shape, &err);
    if (cpu->begin(context, plan, &err) == LS_OK) {
        float qkv[STEP_TOKENS][3 * HEAD] = {0}, out[STEP_TOKENS][HEAD];
        float cache[BLOCKS][2 * LS_BLOCK_TOKENS * HEAD] = {0};
        float logits[STEP_TOKENS][VOCABULARY] = {{1, -2, 3}, {0, 5, -1}};
        cpu->attention(context, &(ls_attention_args){.qkv = qkv, .cache = cache, .out = out}, &err);
        cpu->sample(context, logits[0], STEP_TOKENS, &err);
        for (int32_t i = 0, outputs = 0; i < plan->row_count; i++) {
            outputs += plan->rows[i].output_count;
            const ls_masks masks = {0, 1, 1, &(ls_masked_output){outputs - 1, 0}, &(int32_t){0x6D}};
            if (plan->rows[i].sample)
                cpu->sample_masked(context, logits[0], &masks, &err);
        }
    }
    cpu->close(context);
}

/* The input follows a valid start, which the fuzzer then need not find. */
static ls_buffer after_start(ls_buffer encoded, const uint8_t *data, size_t size)
{
    ls_buffer_truncate(&encoded, MAGIC_AND_VERSION);
    ls_buffer_append(&encoded, data, size);
    encoded.data = ls_resize(encoded.data, encoded.size, 1); /* So that overruns show. */
    return encoded;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    ls_error err;
    ls_plan plan = {0};
    ls_buffer bytes = {0}, again = {0};
    ls_plan_encode(&plan, &bytes);
    bytes = after_start(bytes, data, size);
    if (ls_plan_decode(bytes.data, bytes.size, &shape.capacity, &plan, &err) == LS_OK) {
        ls_plan_encode(&plan, &again);
        assert(again.size == bytes.size && memcmp(again.data, bytes.data, bytes.size) == 0);
        run(&plan);
    }
    ls_buffer_free(&bytes);
    ls_buffer_truncate(&again, 0);

    ls_masks masks = {0};
    ls_masks_encode(&masks, &shape.capacity, &bytes);
    bytes = after_start(bytes, data, size);
    if (ls_masks_decode(bytes.data, bytes.size, &shape.capacity, &masks, &err) == LS_OK) {
        ls_masks_encode(&masks, &shape.capacity, &again);
        assert(again.size == bytes.size && memcmp(again.data, bytes.data, bytes.size) == 0);
    }
    ls_buffer_free(&bytes);
    ls_buffer_truncate(&again, 0);

    ls_result result = {0};
    ls_result_encode(&result, &bytes);
    bytes = after_start(bytes, data, size);
    if (ls_result_decode(bytes.data, bytes.size, &result, &err) == LS_OK) {
        ls_result_encode(&result, &again);
        assert(again.size == bytes.size);
    }
    ls_buffer_free(&bytes);
    ls_buffer_free(&again);
    return 0;
}
