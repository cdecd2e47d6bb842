/* kernels/cpu/attention.c: rotates and stores every token of the step, then attends from the cache
 * alone, so a token sees the same keys whether they came in its own step or in an earlier one. */
#include "kernels/cpu/cpu.h"

static int group_of(ls_heads heads)
{
    return heads.kv_heads > 0 ? heads.heads / heads.kv_heads : 0;
}

static void fill_rotation(const ls_rope *rope, const ls_cpu_token *token, float *cosines)
{
    float *sines = cosines + rope->width / 2;
    for (int i = 0; i < rope->width / 2; i++) {
        float angle = ls_rope_angle(rope, i, token->position, token->slot->prompt_tokens);
        cosines[i] = cosf(angle) * rope->scale;
        sines[i] = sinf(angle) * rope->scale;
    }
}

static void prepare_rotation(ls_cpu *self, const void *shared, int index, int thread)
{
    (void)shared, (void)thread;
    const ls_rope *rope = &self->shape.rope, *local = &self->shape.local_rope;
    const ls_cpu_token *token = &self->tokens[index];
    fill_rotation(rope, token, self->rotations + (size_t)index * rope->width);
    fill_rotation(local, token, self->local_rotations + (size_t)index * local->width);
}

void ls_cpu_attention_prepare(ls_cpu *self, const ls_plan *plan)
{
    ls_cpu_parallel(self, prepare_rotation, NULL, self->token_count,
                    200.0 * self->token_count * self->shape.rope.width);
    self->bundle_count = 0;
    for (int i = 0, query = 0; i < plan->row_count; i++) {
        int end = query + plan->rows[i].token_count * group_of(self->shape.heads);
        while (query < end) {
            int count = LS_MIN(LS_CPU_QUERIES_MAX, end - query);
            self->bundles[self->bundle_count++] = (ls_range){query, count};
            query += count;
        }
    }
}

static float *head_in(const ls_cpu *self, const ls_attention_args *args, size_t token, int head)
{
    ls_heads heads = self->shape.heads;
    return (float *)args->qkv + (token * (heads.heads + 2 * heads.kv_heads) + head) * heads.size;
}

/* Where a KV head starts in a block. isa.h gives the layout from there. */
static char *head_in_cache(const ls_cpu *self, const ls_attention_args *args, size_t block,
                           int head)
{
    ls_heads heads = self->shape.heads;
    size_t head_bytes = ls_block_bytes(heads, ls_cpu_cache_dtype(self)) / heads.kv_heads;
    return (char *)args->cache + (block * heads.kv_heads + head) * head_bytes;
}

static void rotate(float *head, const float *rotation, int pairs)
{
#pragma omp simd
    for (int i = 0; i < pairs; i++) {
        float x = head[i], y = head[pairs + i];
        head[i] = x * rotation[i] - y * rotation[pairs + i];
        head[pairs + i] = y * rotation[i] + x * rotation[pairs + i];
    }
}

static void store_key(void *keys, ls_dtype dtype, int offset, const float *key, int size)
{
    union {
        uint8_t bytes[LS_HEAD_SIZE_MAX];
        uint16_t halves[LS_HEAD_SIZE_MAX];
        float floats[LS_HEAD_SIZE_MAX];
    } stored;
    ls_dtype_convert(&stored, dtype, key, LS_F32, size);
    for (int i = 0, at = offset; i < size; i++, at += LS_BLOCK_TOKENS) {
        if (dtype == LS_F32)
            ((float *)keys)[at] = stored.floats[i];
        else if (ls_dtype_size(dtype) == 2)
            ((uint16_t *)keys)[at] = stored.halves[i];
        else
            ((uint8_t *)keys)[at] = stored.bytes[i];
    }
}

/* What a cached key or value is multiplied by. */
static float cache_scale(const ls_cpu *self, float given)
{
    return given != 0 && ls_dtype_size(ls_cpu_cache_dtype(self)) == 1 ? given : 1;
}

/* Leaves the token's queries ready for use, and its keys and values as the cache will hold them. */
static void prepare_heads(ls_cpu *self, const ls_attention_args *args, int index)
{
    const ls_heads heads = self->shape.heads;
    const int width = (args->local_rope ? &self->shape.local_rope : &self->shape.rope)->width;
    const float *rotation =
        (args->local_rope ? self->local_rotations : self->rotations) + (size_t)index * width;
    ls_cpu_norm_terms terms = {
        .gain_offset = args->gain_offset, .epsilon = args->epsilon, .centered = args->centered};
    for (int h = 0; h < heads.heads + heads.kv_heads; h++) {
        float *head = head_in(self, args, index, h);
        if (args->query_gain) {
            terms.gain = h < heads.heads ? args->query_gain : args->key_gain;
            if (args->gain_per_head)
                terms.gain += (h < heads.heads ? h : h - heads.heads) * heads.size;
            self->isa->normalize(&terms, head, heads.size, head);
        }
        rotate(head, rotation, width / 2);
    }
    const float scales[] = {cache_scale(self, args->key_scale),
                            cache_scale(self, args->value_scale)};
    for (int i = 0; i < 2; i++) {
        if (scales[i] != 1)
            self->isa->temper(head_in(self, args, index, heads.heads + i * heads.kv_heads),
                              heads.kv_heads * heads.size, 1 / scales[i], 0);
    }
}

static void store_token(ls_cpu *self, const ls_attention_args *args, int index)
{
    const ls_heads heads = self->shape.heads;
    const ls_cpu_token *token = &self->tokens[index];
    const ls_dtype dtype = ls_cpu_cache_dtype(self);
    const size_t token_bytes = heads.size * ls_dtype_size(dtype);
    const int offset = token->position % LS_BLOCK_TOKENS;
    const int32_t *table = ls_cpu_table(self, token->slot, args->group);
    for (int h = 0; h < heads.kv_heads; h++) {
        char *values = head_in_cache(self, args, table[token->position / LS_BLOCK_TOKENS], h);
        ls_dtype_convert(values + offset * token_bytes, dtype,
                         head_in(self, args, index, heads.heads + heads.kv_heads + h), LS_F32,
                         heads.size);
        store_key(values + LS_BLOCK_TOKENS * token_bytes, dtype, offset,
                  head_in(self, args, index, heads.heads + h), heads.size);
    }
}

/* The keys of a block share cache lines, so one thread takes a block's worth of tokens. */
static void store_run(ls_cpu *self, const void *args, int run, int thread)
{
    (void)thread;
    int end = LS_MIN((run + 1) * LS_BLOCK_TOKENS, self->token_count);
    for (int i = run * LS_BLOCK_TOKENS; i < end; i++) {
        prepare_heads(self, args, i);
        store_token(self, args, i);
    }
}

static void attend_bundle(ls_cpu *self, const void *shared, int index, int thread)
{
    (void)thread;
    const ls_attention_args *args = shared;
    const ls_heads heads = self->shape.heads;
    const int group = heads.heads / heads.kv_heads, kv_head = index / self->bundle_count;
    const ls_range bundle = self->bundles[index % self->bundle_count];
    const ls_cpu_slot *slot = self->tokens[bundle.first / group].slot;
    ls_cpu_queries queries = {.cache = head_in_cache(self, args, 0, kv_head),
                              .block_bytes = ls_block_bytes(heads, ls_cpu_cache_dtype(self)),
                              .dtype = ls_cpu_cache_dtype(self),
                              .table = ls_cpu_table(self, slot, args->group),
                              .size = heads.size,
                              .window = args->window,
                              .scale = args->scale * cache_scale(self, args->key_scale),
                              .cap = args->cap,
                              .value_scale = cache_scale(self, args->value_scale),
                              .count = bundle.count};
    for (int i = 0; i < bundle.count; i++) {
        size_t token = (bundle.first + i) / group;
        int head = kv_head * group + (bundle.first + i) % group;
        queries.positions[i] = self->tokens[token].position;
        queries.in[i] = head_in(self, args, token, head);
        queries.out[i] = (float *)args->out + (token * heads.heads + head) * heads.size;
    }
    self->isa->attend(&queries);
}

ls_status ls_cpu_attention(void *context, const ls_attention_args *args, ls_error *err)
{
    (void)err;
    ls_cpu *self = context;
    const ls_heads heads = self->shape.heads;
    if (self->bundle_count == 0)
        return LS_OK;
    const double width = heads.heads * heads.size;
    ls_cpu_parallel(self, store_run, args, LS_CEIL_DIV(self->token_count, LS_BLOCK_TOKENS),
                    32 * width * self->token_count);
    double seen = 0;
    for (int i = 0; i < self->token_count; i++)
        seen += self->tokens[i].position + 1;
    ls_cpu_parallel(self, attend_bundle, args, self->bundle_count * heads.kv_heads,
                    4 * width * seen);
    return LS_OK;
}
