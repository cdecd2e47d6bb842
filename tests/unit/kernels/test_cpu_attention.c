/* The CPU's paged attention against the textbook formula in double precision. */
#include <stdlib.h>

#include "common/memory.h"
#include "tests/unit/kernels/cpu_rig.h"

enum {
    TOKENS = 290,
    PROMPT = 100
}; /* Longer than one segment of the online softmax. */
#define SCALE 0.3f
#define EPSILON 0.01f
#define KEY_SCALE 0x1p-8f /* Small enough for E4M3 to saturate. */
#define VALUE_SCALE 4.0f

typedef struct spec {
    ls_heads heads;
    ls_dtype dtype;
    int window, rope_width;
    bool gains;
    ls_rope_growth growth;
    bool layer_norms; /* Centred, with a gain for each head, and an offset. */
    bool local_rope;
    float cap;
    ls_dtype cache;
} spec;

static const spec specs[] = {
    {{4, 2, 8}, LS_F32, .rope_width = 8},
    {{3, 1, 64}, LS_F32, .rope_width = 64, .gains = true},
    {{1, 1, 80}, LS_F32, .rope_width = 20, .window = 37},
    {{7, 1, 6}, LS_F32, .rope_width = 6, .window = 1},
    {{26, 1, 2}, LS_F32, .rope_width = 2, .window = 270},
    {{2, 2, 20}, LS_F32, .rope_width = 20, .growth = LS_ROPE_LONG},
    {{2, 1, 36}, LS_BF16, .rope_width = 0},
    {{2, 1, 36}, LS_F16, .rope_width = 0, .window = 16},
    {{4, 2, 20}, LS_F32, .rope_width = 20, .gains = true, .layer_norms = true},
    {{2, 1, 16}, LS_F32, .rope_width = 8, .local_rope = true, .cap = 1.5f, .window = 50},
    {{2, 2, 20}, LS_F32, .rope_width = 0, .cache = LS_E4M3},
    {{2, 1, 64}, LS_F32, .rope_width = 0, .cache = LS_E5M2},
};

static size_t qkv_width(ls_heads heads)
{
    return (size_t)(heads.heads + 2 * heads.kv_heads) * heads.size;
}

static ls_rope rope_of(const spec *it)
{
    ls_rope rope = rig_rope(it->rope_width, 100);
    rope.growth = it->growth;
    rope.growth_length = 2 * PROMPT;
    rope.scale = 1.25f;
    return rope;
}

typedef struct sequence {
    float *qkv, *gains, *out; /* Gains lie as the heads do. */
} sequence;

static void sequence_free(sequence *self)
{
    free(self->qkv);
    free(self->gains);
    free(self->out);
}

/* Runs the same sequence in chunks of 1, 1 + growth, 1 + 2 * growth ... tokens, or whole for a
 * growth of 0. If crowded, another sequence decodes in front of it. */
static sequence run(const spec *it, const ls_cpu_isa *isa, int threads, int growth, bool crowded)
{
    const size_t in_width = qkv_width(it->heads), width = (size_t)it->heads.heads * it->heads.size;
    rig device;
    rig_open(&device, &ls_backend_cpu,
             (ls_backend_options){
                 .dtype = it->dtype, .thread_count = threads, .cache_dtype = it->cache});
    ls_cpu_use_isa(device.context, isa);
    ls_backend_shape shape = {.capacity = {.slots = 2, .context_tokens = TOKENS},
                              .heads = it->heads,
                              .rope = rig_rope(it->rope_width, 7)};
    *(it->local_rope ? &shape.local_rope : &shape.rope) = rope_of(it);
    rig_configure(&device, shape);
    const ls_dtype cache = it->cache ?: it->dtype;
    const size_t cached =
        device.capacity.blocks * ls_block_bytes(it->heads, cache) / ls_dtype_size(cache);
    const float *qkv = rig_random(&device, TOKENS * in_width, 1, 0, 1);
    const float *gains = rig_random(&device, in_width, 2, 1, 0.25f);
    ls_attention_args args = {.qkv = rig_random(&device, (TOKENS + 1) * in_width, 3, 0, 1),
                              .query_gain = it->gains ? gains : NULL,
                              .key_gain = it->gains ? gains + width : NULL,
                              .epsilon = EPSILON,
                              .scale = SCALE,
                              .window = it->window,
                              .centered = it->layer_norms,
                              .gain_per_head = it->layer_norms,
                              .gain_offset = it->layer_norms ? -0.5f : 0,
                              .local_rope = it->local_rope,
                              .cap = it->cap,
                              .key_scale = KEY_SCALE,
                              .value_scale = VALUE_SCALE,
                              .cache = rig_allocate(&device, cached, cache),
                              .out = rig_allocate(&device, (TOKENS + 1) * width, LS_F32)};
    rig_poison(&device, args.cache, cached, cache);
    sequence made = {rig_read(&device, qkv, TOKENS * in_width, LS_F32),
                     rig_read(&device, gains, in_width, LS_F32), LS_NEW(float, TOKENS *width)};

    rig_admit(&device, 0, NULL, TOKENS, TOKENS, rig_greedy);
    rig_admit(&device, 1, NULL, TOKENS, PROMPT, rig_greedy);
    for (int done = 0, count = growth ? 1 : TOKENS; done < TOKENS; done += count, count += growth) {
        count = LS_MIN(count, TOKENS - done);
        if (crowded)
            rig_row(&device, 0, 1, 0, false);
        rig_row(&device, 1, count, 0, false);
        rig_begin(&device);
        args.rows = device.row_count;
        memcpy((float *)args.qkv + crowded * in_width, qkv + done * in_width,
               count * in_width * sizeof(float));
        RIG_CALL(&device, attention, &args);
        memcpy(made.out + done * width, (float *)args.out + crowded * width,
               count * width * sizeof(float));
        rig_end(&device, NULL);
    }
    cpu_rig_close(&device);
    return made;
}

static void normalize_and_rotate(const spec *it, double *head, const float *gain, int position)
{
    const int size = it->heads.size, pairs = it->rope_width / 2;
    double mean = 0, squares = 0;
    for (int i = 0; i < size && it->layer_norms; i++)
        mean += head[i] / size;
    for (int i = 0; i < size; i++)
        squares += pow(head[i] - mean, 2);
    for (int i = 0; i < size && it->gains; i++)
        head[i] =
            (head[i] - mean) * (gain[i] - 0.5 * it->layer_norms) / sqrt(squares / size + EPSILON);
    const ls_rope rope = rope_of(it);
    for (int i = 0; i < pairs; i++) {
        double angle = ls_rope_angle(&rope, i, position, PROMPT), x = head[i], y = head[pairs + i];
        head[i] = rope.scale * (x * cos(angle) - y * sin(angle));
        head[pairs + i] = rope.scale * (y * cos(angle) + x * sin(angle));
    }
}

static void attend_naively(const spec *it, const double *qkv, int position, int head, double *out)
{
    const ls_heads heads = it->heads;
    const size_t width = qkv_width(heads);
    const double *query = qkv + position * width + head * heads.size;
    double total = 0;
    for (int seen = 0; seen <= position; seen++) {
        if (it->window && position - seen >= it->window)
            continue;
        int kv_head = head / (heads.heads / heads.kv_heads);
        const double *key = qkv + seen * width + (heads.heads + kv_head) * heads.size;
        double score = 0;
        for (int i = 0; i < heads.size; i++)
            score += query[i] * key[i];
        double weight = exp(it->cap ? it->cap * tanh(score * SCALE / it->cap) : score * SCALE);
        total += weight;
        for (int i = 0; i < heads.size; i++)
            out[i] += weight * key[heads.kv_heads * heads.size + i];
    }
    for (int i = 0; i < heads.size; i++)
        out[i] /= total;
}

static double through_bytes(ls_dtype dtype, float value, float scale)
{
    uint32_t stored;
    ls_dtype_convert(&stored, dtype, &(float){value / scale}, LS_F32, 1);
    return ls_dtype_read(&stored, dtype, 0) * scale;
}

/* The cases with narrow caches do not rotate, so that no key lies near a rounding's edge. */
static double *naive_outputs(const spec *it, const sequence *given)
{
    const ls_heads heads = it->heads;
    const size_t width = qkv_width(heads);
    double *qkv = LS_NEW(double, TOKENS *width);
    double *out = LS_NEW(double, (size_t)TOKENS *heads.heads *heads.size);
    for (size_t i = 0; i < TOKENS * width; i++) {
        int head = (int)(i % width) / heads.size;
        float scale = head < heads.heads + heads.kv_heads ? KEY_SCALE : VALUE_SCALE;
        qkv[i] = it->cache && head >= heads.heads ? through_bytes(it->cache, given->qkv[i], scale)
                                                  : given->qkv[i];
    }
    for (int position = 0; position < TOKENS; position++) {
        for (int h = 0; h < heads.heads + heads.kv_heads; h++)
            normalize_and_rotate(it, qkv + position * width + h * heads.size,
                                 given->gains + heads.size * (it->layer_norms   ? h
                                                              : h < heads.heads ? 0
                                                                                : heads.heads),
                                 position);
        for (int h = 0; h < heads.heads; h++)
            attend_naively(it, qkv, position, h, out + (position * heads.heads + h) * heads.size);
    }
    free(qkv);
    return out;
}

static void test_attention_matches_the_formula(void **state)
{
    (void)state;
    for (const spec *it = specs; it < specs + LS_COUNT(specs); it++) {
        double *want = NULL;
        FOR_EACH_ISA(isa)
        {
            sequence got = run(it, isa, 1, 7, false);
            want = want ?: naive_outputs(it, &got);
            for (int i = 0; i < TOKENS * it->heads.heads * it->heads.size; i++)
                EXPECT_NEAR(got.out[i], want[i], 2e-5);
            sequence_free(&got);
        }
        free(want);
    }
}

static void test_chunks_neighbours_and_threads_change_no_bit(void **state)
{
    (void)state;
    for (const spec *it = specs; it < specs + LS_COUNT(specs); it++) {
        FOR_EACH_ISA(isa)
        {
            sequence whole = run(it, isa, 3, 0, false), chunked = run(it, isa, 1, 1, true);
            assert_memory_equal(whole.out, chunked.out,
                                sizeof(float) * TOKENS * it->heads.heads * it->heads.size);
            sequence_free(&whole);
            sequence_free(&chunked);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_attention_matches_the_formula),
        cmocka_unit_test(test_chunks_neighbours_and_threads_change_no_bit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
