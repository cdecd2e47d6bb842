/* tests/gpu/cases_attention.c: attention over many steps, on a cache that starts as NaN.
 * The cache's layout is the backend's own, so only prefill can fill it. Two long sequences are
 * prefilled, and batches of others then share prefixes of them, add a tail and decode.
 * The family `repeat` does the same with inputs that depend on the position alone, so that all its
 * sequences are one, and a position must always get the same bits. */
#include <stdlib.h>

#include "common/random.h"
#include "tests/gpu/cases.h"

typedef struct attention_spec {
    const char *name;
    case_size size;
    ls_heads heads;
    int longest, batch_max;
    int window;
    bool gains;
    int rope_width; /* 0: the whole head; -1: none. */
    ls_rope_growth growth;
    bool centered, gain_per_head, local_rope;
    float gain_offset, cap;
    ls_dtype cache; /* If it has 8 bits. */
    bool scaled;    /* That cache. */
} attention_spec;

static const attention_spec specs[] = {
    {"small-size8", QUICK, {8, 4, 8}, .longest = 150, .batch_max = 3},
    {"small-size64", QUICK, {6, 2, 64}, .longest = 300, .batch_max = 20},
    {"small-size128", QUICK, {4, 1, 128}, .longest = 700, .batch_max = 3},
    {"small-size80", QUICK, {2, 2, 80}, .longest = 150, .batch_max = 3, .rope_width = 32},
    {"small-size256", QUICK, {2, 1, 256}, .longest = 150, .batch_max = 3},
    {"small-window", QUICK, {7, 1, 128}, .longest = 300, .batch_max = 3, .window = 37},
    {"small-gains", QUICK, {4, 2, 128}, .longest = 150, .batch_max = 3, .gains = true},
    {"small-group20", QUICK, {20, 1, 64}, .longest = 150, .batch_max = 3},
    {"no-heads", QUICK, {0, 0, 128}, .longest = 150, .batch_max = 3},
    {"llama", LARGE, {32, 8, 128}, .longest = 5000, .batch_max = 256},
    {"qwen-group7", LARGE, {28, 4, 128}, .longest = 1500, .batch_max = 64},
    {"smollm-group3", MEDIUM, {9, 3, 64}, .longest = 5000, .batch_max = 256},
    {"group1", LARGE, {4, 4, 128}, .longest = 5000, .batch_max = 100},
    {"group8", MEDIUM, {8, 1, 128}, .longest = 5000, .batch_max = 100},
    {"group16", LARGE, {32, 2, 64}, .longest = 1500, .batch_max = 64},
    {"group20", LARGE, {20, 1, 128}, .longest = 1500, .batch_max = 64},
    {"size8", MEDIUM, {8, 4, 8}, .longest = 1500, .batch_max = 256},
    {"size20", MEDIUM, {3, 1, 20}, .longest = 700, .batch_max = 20, .gains = true},
    {"size80", MEDIUM, {8, 2, 80}, .longest = 1500, .batch_max = 64},
    {"size96", MEDIUM, {6, 2, 96}, .longest = 1500, .batch_max = 64},
    {"size256", LARGE, {4, 2, 256}, .longest = 2500, .batch_max = 64},
    /* Its parts have more segments than room for them. */
    {"size256-group16", LARGE, {16, 1, 256}, .longest = 5000, .batch_max = 256},
    {"size512", MEDIUM, {2, 1, 512}, .longest = 700, .batch_max = 8},
    {"window1", MEDIUM, {4, 2, 64}, .longest = 700, .batch_max = 20, .window = 1},
    {"window16", MEDIUM, {8, 2, 128}, .longest = 700, .batch_max = 64, .window = 16},
    {"window100", MEDIUM, {6, 2, 64}, .longest = 2500, .batch_max = 100, .window = 100},
    {"window1024", LARGE, {8, 2, 128}, .longest = 5000, .batch_max = 100, .window = 1024},
    {"window-size80", MEDIUM, {4, 1, 80}, .longest = 700, .batch_max = 20, .window = 129},
    {"gains", LARGE, {16, 8, 128}, .longest = 1500, .batch_max = 64, .gains = true},
    {"gains-size64", MEDIUM, {4, 2, 64}, .longest = 700, .batch_max = 20, .gains = true},
    {"rope-partial", MEDIUM, {4, 2, 128}, .longest = 700, .batch_max = 20, .rope_width = 96},
    {"rope-partial-gains",
     MEDIUM,
     {4, 2, 64},
     .longest = 700,
     .batch_max = 8,
     .gains = true,
     .rope_width = 20},
    {"rope-dynamic",
     MEDIUM,
     {4, 2, 128},
     .longest = 700,
     .batch_max = 20,
     .growth = LS_ROPE_DYNAMIC},
    {"rope-long", MEDIUM, {4, 2, 64}, .longest = 700, .batch_max = 20, .growth = LS_ROPE_LONG},
    {"small-cap", QUICK, {4, 2, 128}, .longest = 150, .batch_max = 3, .cap = 2.5f},
    {"small-layer-norms",
     QUICK,
     {4, 2, 128},
     .longest = 150,
     .batch_max = 3,
     .gains = true,
     .centered = true,
     .gain_per_head = true},
    {"small-no-rope", QUICK, {3, 3, 64}, .longest = 150, .batch_max = 3, .rope_width = -1},
    {"small-e4m3",
     QUICK,
     {4, 1, 128},
     .longest = 150,
     .batch_max = 3,
     .rope_width = -1,
     .cache = LS_E4M3,
     .scaled = true},
    {"small-e5m2",
     QUICK,
     {4, 2, 64},
     .longest = 150,
     .batch_max = 3,
     .rope_width = -1,
     .cache = LS_E5M2},
    {"small-local-rope",
     QUICK,
     {4, 1, 256},
     .longest = 150,
     .batch_max = 3,
     .window = 64,
     .gains = true,
     .local_rope = true,
     .gain_offset = 1},
    {"cap-size64", MEDIUM, {4, 2, 64}, .longest = 700, .batch_max = 20, .cap = 2.5f, .window = 100},
    {"cap-size80", MEDIUM, {2, 1, 80}, .longest = 700, .batch_max = 20, .cap = 2.5f},
    {"cap-size256", MEDIUM, {4, 2, 256}, .longest = 700, .batch_max = 20, .cap = 50},
    {"centered-size64",
     MEDIUM,
     {4, 4, 64},
     .longest = 700,
     .batch_max = 20,
     .gains = true,
     .centered = true},
    {"centered-size80",
     MEDIUM,
     {4, 2, 80},
     .longest = 700,
     .batch_max = 20,
     .gains = true,
     .centered = true,
     .gain_per_head = true,
     .rope_width = 20},
    {"gain-per-head-size96",
     MEDIUM,
     {4, 2, 96},
     .longest = 700,
     .batch_max = 20,
     .gains = true,
     .gain_per_head = true},
    {"e4m3-size64",
     MEDIUM,
     {6, 2, 64},
     .longest = 700,
     .batch_max = 20,
     .rope_width = -1,
     .cache = LS_E4M3},
    {"e4m3-size80",
     MEDIUM,
     {2, 1, 80},
     .longest = 700,
     .batch_max = 20,
     .rope_width = -1,
     .cache = LS_E4M3,
     .scaled = true},
    {"e4m3-size96",
     MEDIUM,
     {4, 2, 96},
     .longest = 700,
     .batch_max = 20,
     .rope_width = -1,
     .cache = LS_E4M3,
     .scaled = true,
     .window = 100},
    {"e4m3-size128",
     MEDIUM,
     {8, 2, 128},
     .longest = 700,
     .batch_max = 20,
     .rope_width = -1,
     .cache = LS_E4M3,
     .scaled = true,
     .cap = 2.5f},
    {"e4m3-size256",
     MEDIUM,
     {2, 1, 256},
     .longest = 700,
     .batch_max = 20,
     .rope_width = -1,
     .cache = LS_E4M3,
     .scaled = true},
    {"e4m3-rope",
     MEDIUM,
     {4, 1, 128},
     .longest = 700,
     .batch_max = 20,
     .cache = LS_E4M3,
     .scaled = true},
    {"e4m3-window",
     MEDIUM,
     {8, 1, 128},
     .longest = 1500,
     .batch_max = 20,
     .window = 300,
     .rope_width = -1,
     .cache = LS_E4M3},
    /* So many blocks that they have fewer warps. */
    {"crowd", LARGE, {48, 48, 64}, .longest = 300, .batch_max = 256},
    {"e4m3-crowd",
     LARGE,
     {96, 48, 64},
     .longest = 300,
     .batch_max = 256,
     .rope_width = -1,
     .cache = LS_E4M3},
    {"e5m2-size96",
     MEDIUM,
     {2, 2, 96},
     .longest = 700,
     .batch_max = 20,
     .rope_width = -1,
     .cache = LS_E5M2},
    {"e5m2-size128",
     MEDIUM,
     {7, 1, 128},
     .longest = 700,
     .batch_max = 20,
     .rope_width = -1,
     .cache = LS_E5M2,
     .scaled = true},
    {"e5m2-size256",
     MEDIUM,
     {2, 1, 256},
     .longest = 700,
     .batch_max = 20,
     .rope_width = -1,
     .cache = LS_E5M2,
     .scaled = true},
};

static const int batches[] = {1, 3, 8, 20, 64, 100, 256};

enum {
    CHUNKED, /* Slots. */
    WHOLE,
    FOLLOWERS,
    TAIL_MAX = 48, /* Tokens of a follower beyond its shared blocks. */
    DECODE_STEPS = 2,
};

typedef struct scene {
    const attention_spec *spec;
    ls_attention_args args;
    trace *out;
    bool repeats;
} scene;

static void submit(rig *device, void *shared)
{
    scene *self = shared;
    self->args.rows = device->row_count;
    RIG_CALL(device, attention, &self->args);
}

static void fill_by_position(rig *device, scene *self, size_t width)
{
    char *at = self->args.qkv;
    for (int r = 0; r < device->plan.row_count; r++) {
        const ls_row *row = &device->plan.rows[r];
        for (int i = 0; i < row->token_count; i++, at += width * ls_dtype_size(device->activations))
            rig_fill(device, at, width, row->position + i, self->spec->centered ? 0.5f : 0, 1);
    }
}

static void recall_by_position(rig *device, scene *self, const float *values, int width,
                               const char *label, int batch)
{
    for (int r = 0; r < device->plan.row_count; r++) {
        const ls_row *row = &device->plan.rows[r];
        trace_recall(self->out, self, values, row->position, row->token_count, width,
                     "%s %d, a row of %d", label, batch, row->token_count);
        values += (size_t)row->token_count * width;
    }
}

static void run_step(rig *device, scene *self, bool replay, const char *label, int batch)
{
    const ls_heads heads = self->spec->heads;
    const size_t in_width = (heads.heads + 2 * heads.kv_heads) * heads.size;
    const int width = heads.heads * heads.size;
    rig_begin(device);
    const int rows = device->plan.bucket ? device->plan.row_count : device->row_count;
    rig_poison(device, self->args.qkv, device->plan.bucket * in_width, device->activations);
    if (self->repeats)
        fill_by_position(device, self, in_width);
    else
        rig_fill(device, self->args.qkv, rows * in_width, device->plan.step,
                 self->spec->centered ? 0.5f : 0, 1);
    rig_poison(device, self->args.out, (size_t)device->row_count * width + RIG_MARGIN,
               device->activations);
    if (replay)
        rig_replay(device, submit, self);
    else
        submit(device, self);
    rig_end(device, NULL);

    /* Rounding a query or a key moves the scores, and so the weights, by several roundings. Even
     * between fp32 backends, a normalised key can fall on either side of one. */
    tolerance allowed = ROUNDINGS(self->spec->gains ? 24 : 16);
    if (self->spec->gains)
        allowed.at_least = device->dtype == LS_BF16 ? 0x1p-5f : 0x1p-8f;
    /* A turned key that is rounded twice may land on the next 8-bit value. Unturned ones cannot. */
    if (self->spec->cache && self->spec->rope_width >= 0)
        allowed.roundings = device->dtype == LS_BF16 ? 128 : 768;
    float *values = rig_read_output(device, self->args.out, (size_t)device->row_count * width,
                                    device->activations);
    if (self->repeats) {
        recall_by_position(device, self, values, width, label, batch);
        free(values);
        return;
    }
    trace_add(self->out, values, rows, width, allowed, "%s %d", label, batch);
}

static void prefill(rig *device, scene *self)
{
    const int longest = self->spec->longest, half = longest / 2;
    rig_admit(device, CHUNKED, NULL, longest, longest, rig_greedy);
    rig_admit(device, WHOLE, NULL, half, half, rig_greedy);
    rig_row(device, WHOLE, half, 1, true);
    run_step(device, self, false, "whole prefill of", half);

    const int chunks[] = {37, 1, 2, half, longest - half - 40};
    for (size_t i = 0; i < LS_COUNT(chunks); i++) {
        bool last = i + 1 == LS_COUNT(chunks);
        rig_row(device, CHUNKED, chunks[i], last, last);
        if (i % 2)
            rig_row(device, WHOLE, 1, 1, true);
        run_step(device, self, false, i % 2 ? "a decode and a chunk of" : "chunk of", chunks[i]);
    }
}

/* Of the context at the first decode: the longest, edges of blocks and splits, then any. */
static int length_of(int follower, int batch, int longest)
{
    static const int edges[] = {1, 17, 16, 2, 257, 256, 64, 65, 129, 512, 513, 1025, 2048, 33};
    if (follower == 0)
        return longest;
    if (follower <= (int)LS_COUNT(edges))
        return LS_MIN(edges[follower - 1], longest);
    double share = ls_random_unit(ls_random(batch, follower));
    return LS_MAX((int)(share * share * longest), 1);
}

static void decode(rig *device, scene *self, int batch)
{
    const int longest = self->spec->longest;
    rig_record(device, ls_bucket_for(batch, &device->capacity), submit, self);
    for (int i = 0; i < batch; i++) {
        int slot = FOLLOWERS + i, length = length_of(i, batch, longest);
        int shared = LS_MAX((length - 1) / LS_BLOCK_TOKENS - (i + 1) % 3, 0);
        /* Some were preempted after their prompt. */
        rig_admit(device, slot, NULL, length, i % 4 == 3 ? (length + 3) / 4 : length, rig_greedy);
        rig_share(device, slot, i % 2 && length < longest / 2 ? WHOLE : CHUNKED, shared);
        int tail = length - 1 - shared * LS_BLOCK_TOKENS;
        if (tail > 0)
            rig_row(device, slot, tail, 0, false);
    }
    run_step(device, self, false, "tails of batch", batch);
    for (int step = 0; step < DECODE_STEPS; step++) {
        for (int i = 0; i < batch; i++)
            rig_row(device, FOLLOWERS + (i + step) % batch, 1, 1, true);
        run_step(device, self, step > 0, step > 0 ? "replayed decode of batch" : "decode of batch",
                 batch);
    }
    for (int i = 0; i < batch; i++)
        rig_release(device, FOLLOWERS + i);
}

static void *random_gain(rig *device, const attention_spec *spec, int heads, uint64_t seed)
{
    size_t count = (size_t)(spec->gain_per_head ? heads : 1) * spec->heads.size;
    return spec->gains ? rig_random(device, count, seed, 1 - spec->gain_offset, 0.25f) : NULL;
}

static void play(rig *device, const attention_spec *spec, bool repeats, trace *out)
{
    const ls_heads heads = spec->heads;
    ls_backend_shape shape = {
        .capacity = {.slots = FOLLOWERS + LS_ROUND_UP(spec->batch_max, 16),
                     .context_tokens = spec->longest + DECODE_STEPS + 1,
                     .step_tokens = LS_MAX(spec->longest / 2 + 1, spec->batch_max * TAIL_MAX),
                     .blocks = 2 * spec->longest / LS_BLOCK_TOKENS},
        .heads = heads,
        .rope = rig_rope(LS_MAX(spec->rope_width ?: heads.size, 0), 1e4f)};
    if (spec->local_rope)
        shape.local_rope = rig_rope(shape.rope.width, 100);
    for (size_t i = 0; i < LS_COUNT(batches) && batches[i] <= spec->batch_max; i++)
        shape.capacity.blocks += batches[i] * (TAIL_MAX / LS_BLOCK_TOKENS + 1);
    shape.rope.growth = spec->growth;
    shape.rope.growth_length = 256;
    shape.rope.factor = 4;
    shape.rope.scale = spec->growth == LS_ROPE_LONG ? 1.125f : 1;
    if (spec->cache)
        rig_use_cache(device, spec->cache);
    rig_configure(device, shape);

    const size_t row_room = (size_t)shape.capacity.step_tokens * heads.size;
    const ls_dtype cache = spec->cache ?: device->dtype;
    const size_t cached =
        shape.capacity.blocks * ls_block_bytes(heads, cache) / ls_dtype_size(cache);
    scene self = {.spec = spec, .out = out, .repeats = repeats};
    self.args = (ls_attention_args){
        .qkv = rig_allocate(device, row_room * (heads.heads + 2 * heads.kv_heads),
                            device->activations),
        .query_gain = random_gain(device, spec, heads.heads, 1),
        .key_gain = random_gain(device, spec, heads.kv_heads, 2),
        .epsilon = 1e-6f,
        /* Sharp, so that single tokens matter. Gains sharpen too. */
        .scale = (spec->gains ? 1.25f : 1.75f) / sqrtf((float)heads.size),
        .window = spec->window,
        .centered = spec->centered,
        .gain_per_head = spec->gain_per_head,
        .gain_offset = spec->gain_offset,
        .local_rope = spec->local_rope,
        .cap = spec->cap,
        /* The values saturate E4M3 now and then. */
        .key_scale = spec->scaled ? 0.37f : 0,
        .value_scale = spec->scaled ? 0.006f : 0,
        .cache = rig_allocate(device, cached, cache),
        .out = rig_allocate(device, row_room * heads.heads + RIG_MARGIN, device->activations)};
    rig_poison(device, self.args.cache, cached, cache);

    prefill(device, &self);
    for (size_t i = 0; i < LS_COUNT(batches) && batches[i] <= spec->batch_max; i++)
        decode(device, &self, batches[i]);
}

static void script(rig *device, const void *spec, trace *out)
{
    play(device, spec, false, out);
}

static void repeat_script(rig *device, const void *spec, trace *out)
{
    if (trace_is_invariant(out))
        play(device, spec, true, out);
}

void cases_add_attention(ls_buffer *cases)
{
    for (const attention_spec *it = specs; it < specs + LS_COUNT(specs); it++) {
        cases_add(cases, "attention", it->name, it->size, script, it);
        if (!it->growth) /* That turns by the length of the prompt too. */
            cases_add(cases, "repeat", it->name, it->size, repeat_script, it);
    }
}
