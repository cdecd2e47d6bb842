#include "tests/unit/kernels/rig.h"

#include <assert.h>
#include <stdlib.h>

#include "common/clock.h"
#include "common/memory.h"
#include "common/random.h"

#define CONVERT_RUN ((size_t)1 << 20)
#define COUNT_OF(buffer, type) ((int32_t)((buffer).size / sizeof(type)))

ls_progress rig_progress;
const ls_sampling rig_greedy = {.top_p = 1, .repetition_penalty = 1, .logprobs = -1};

static bool failed(const rig *self)
{
    return self->err.status != LS_OK;
}

void rig_open(rig *self, const ls_backend_ops *ops, ls_backend_options options)
{
    *self = (rig){.ops = ops, .dtype = options.dtype};
    options.progress = &rig_progress;
    self->options = options;
    if (ops->open(&options, &self->context, &self->err) != LS_OK) {
        self->context = NULL;
        return;
    }
    ls_device_info info;
    ops->describe(self->context, &info);
    self->activations = info.activations;
}

void rig_use_cache(rig *self, ls_dtype cache_dtype)
{
    self->options.cache_dtype = cache_dtype;
    if (!failed(self)) {
        rig_close(self);
        rig_open(self, self->ops, self->options);
    }
}

static void complete(ls_capacity *capacity)
{
    capacity->slots = capacity->slots ?: 1;
    capacity->context_tokens = capacity->context_tokens ?: 64;
    capacity->vocabulary = capacity->vocabulary ?: 64;
    capacity->sampled_vocabulary = capacity->sampled_vocabulary ?: capacity->vocabulary;
    capacity->admitted_tokens = capacity->slots * capacity->context_tokens;
    capacity->step_tokens = capacity->step_tokens ?: capacity->admitted_tokens;
    capacity->step_outputs = capacity->step_outputs ?: capacity->slots;
    capacity->blocks =
        capacity->blocks ?: capacity->slots * (capacity->context_tokens / LS_BLOCK_TOKENS + 1);
}

void rig_configure(rig *self, ls_backend_shape shape)
{
    complete(&shape.capacity);
    const ls_capacity capacity = self->capacity = shape.capacity;
    shape.capacity.blocks = 0;
    RIG_CALL(self, configure, &shape);

    self->slots = LS_NEW(rig_slot, capacity.slots);
    for (int i = 0; i < capacity.slots; i++)
        self->slots[i].table = LS_NEW(int32_t, capacity.context_tokens / LS_BLOCK_TOKENS + 1);
    self->free_blocks = LS_NEW(int32_t, capacity.blocks);
    for (int i = 0; i < capacity.blocks; i++) {
        int other = (int)(ls_random(1, i) % (i + 1));
        self->free_blocks[i] = self->free_blocks[other];
        self->free_blocks[other] = i;
    }
    self->free_count = capacity.blocks;
    self->spare_logits =
        rig_allocate(self, (size_t)capacity.step_outputs * capacity.vocabulary, LS_F32);
}

void rig_close(rig *self)
{
    for (int i = 0; i < COUNT_OF(self->allocations, void *); i++)
        self->ops->release(self->context, ((void **)self->allocations.data)[i]);
    for (int i = 0; i < COUNT_OF(self->host_allocations, void *); i++)
        free(((void **)self->host_allocations.data)[i]);
    if (self->context)
        self->ops->close(self->context);
    for (int i = 0; i < self->capacity.slots; i++)
        free(self->slots[i].table);
    free(self->slots);
    free(self->free_blocks);
    ls_buffer *buffers[] = {
        &self->allocations, &self->host_allocations, &self->admissions, &self->releases,
        &self->rows,        &self->tokens,           &self->blocks,     &self->encoded,
        &self->rules};
    for (size_t i = 0; i < LS_COUNT(buffers); i++)
        ls_buffer_free(buffers[i]);
}

void *rig_allocate(rig *self, size_t count, ls_dtype dtype)
{
    void *memory = NULL;
    RIG_CALL(self, allocate, count * ls_dtype_size(dtype), &memory);
    if (!failed(self))
        ls_buffer_append(&self->allocations, &memory, sizeof memory);
    return memory;
}

void rig_poison(rig *self, void *memory, size_t count, ls_dtype dtype)
{
    RIG_CALL(self, fill_random, memory, dtype, count, 0, NAN, 0);
}

void *rig_output(rig *self, size_t count, ls_dtype dtype)
{
    void *memory = rig_allocate(self, count + RIG_MARGIN, dtype);
    rig_poison(self, memory, count + RIG_MARGIN, dtype);
    return memory;
}

void rig_fill(rig *self, void *memory, size_t count, uint64_t seed, float mean, float deviation)
{
    RIG_CALL(self, fill_random, memory, self->dtype, count, seed, mean, deviation);
    if (self->dtype == self->activations)
        return;
    assert(failed(self) || self->activations == LS_F32);
    float *wide = rig_read(self, memory, count, self->dtype);
    RIG_CALL(self, upload, memory, wide, count * sizeof *wide);
    free(wide);
}

void *rig_random(rig *self, size_t count, uint64_t seed, float mean, float deviation)
{
    void *memory = rig_allocate(self, count, self->activations);
    rig_fill(self, memory, count, seed, mean, deviation);
    return memory;
}

ls_weight rig_weight(rig *self, int outputs, int inputs, ls_dtype dtype, uint64_t seed)
{
    size_t count = (size_t)outputs * inputs;
    ls_weight weight = {.dtype = dtype,
                        .outputs = outputs,
                        .inputs = inputs,
                        .data = rig_allocate(self, count, dtype)};
    float deviation = exp2f(roundf(-0.5f * log2f((float)LS_MAX(inputs, 1))));
    RIG_CALL(self, fill_random, weight.data, dtype, count, seed, 0, deviation);
    return weight;
}

float *rig_read(rig *self, const void *memory, size_t count, ls_dtype dtype)
{
    size_t size = ls_dtype_size(dtype);
    char *stored = ls_alloc(count, size);
    RIG_CALL(self, download, stored, memory, count * size);
    if (failed(self))
        memset(stored, 0xFF, count * size);
    if (dtype == LS_F32)
        return (float *)stored;
    float *values = LS_NEW(float, count);
#pragma omp parallel for if (count > CONVERT_RUN)
    for (size_t i = 0; i < count; i += CONVERT_RUN)
        ls_dtype_convert(values + i, LS_F32, stored + i * size, dtype,
                         LS_MIN(CONVERT_RUN, count - i));
    free(stored);
    return values;
}

float *rig_read_output(rig *self, const void *memory, size_t count, ls_dtype dtype)
{
    float *values = rig_read(self, memory, count + RIG_MARGIN, dtype);
    for (size_t i = 0; i < RIG_MARGIN && !failed(self); i++) {
        if (!isnan(values[count + i]))
            ls_error_record(&self->err, LS_ERR_DEVICE, "element %zu of %zu was written", count + i,
                            count);
    }
    return values;
}

void rig_admit(rig *self, int slot, const int32_t *tokens, int count, int prompt_tokens,
               ls_sampling sampling)
{
    rig_slot *state = &self->slots[slot];
    *state = (rig_slot){.table = state->table, .generation = state->generation + 1};
    ls_admission admission = {.sampling = sampling,
                              .slot = slot,
                              .generation = state->generation,
                              .prompt_tokens = prompt_tokens,
                              .tokens = {COUNT_OF(self->tokens, int32_t), count},
                              .mirostat_mu =
                                  sampling.mirostat_mode ? 2 * sampling.mirostat_tau : 0};
    ls_buffer_append(&self->admissions, &admission, sizeof admission);
    int32_t *added = ls_buffer_extend(&self->tokens, count * sizeof *added);
    for (int i = 0; i < count; i++)
        added[i] = tokens ? tokens[i] : (int32_t)(ls_random(slot, i) % self->capacity.vocabulary);
}

void rig_add_rules(rig *self, const ls_token_lists *lists, ls_ids stop_ids, bool masked)
{
    ls_admission *it = (ls_admission *)(self->admissions.data + self->admissions.size) - 1;
    it->masked = masked;
    it->first_rule = COUNT_OF(self->rules, int32_t);
    it->rules =
        ls_rules_pack(&it->sampling, lists, stop_ids, self->capacity.vocabulary, &self->rules);
}

void rig_release(rig *self, int slot)
{
    ls_buffer_append(&self->releases, &slot, sizeof(int32_t));
}

void rig_share(rig *self, int slot, int from_slot, int blocks)
{
    rig_slot *state = &self->slots[slot];
    memcpy(state->table, self->slots[from_slot].table, blocks * sizeof(int32_t));
    state->blocks = blocks;
    state->position = blocks * LS_BLOCK_TOKENS;
}

void rig_row(rig *self, int slot, int token_count, int output_count, bool sample)
{
    rig_slot *state = &self->slots[slot];
    while (state->blocks * LS_BLOCK_TOKENS < state->position + token_count) {
        assert(self->free_count > 0);
        state->table[state->blocks++] = self->free_blocks[--self->free_count];
    }
    ls_row row = {.slot = slot,
                  .generation = state->generation,
                  .position = state->position,
                  .token_count = token_count,
                  .output_count = output_count,
                  .sample = sample,
                  .table_first = state->blocks_sent,
                  .blocks = {COUNT_OF(self->blocks, int32_t), state->blocks - state->blocks_sent}};
    ls_buffer_append(&self->blocks, state->table + row.table_first,
                     row.blocks.count * sizeof(int32_t));
    state->blocks_sent = state->blocks;
    state->position += token_count;

    int at = COUNT_OF(self->rows, ls_row);
    ls_buffer_extend(&self->rows, sizeof row);
    ls_row *rows = (ls_row *)self->rows.data;
    for (; token_count == 1 && at > 0 && rows[at - 1].token_count > 1; at--)
        rows[at] = rows[at - 1];
    rows[at] = row;
}

void rig_begin(rig *self)
{
    ls_plan plan = {.step = self->plan.step + 1,
                    .admission_count = COUNT_OF(self->admissions, ls_admission),
                    .release_count = COUNT_OF(self->releases, int32_t),
                    .row_count = COUNT_OF(self->rows, ls_row),
                    .token_count = COUNT_OF(self->tokens, int32_t),
                    .block_count = COUNT_OF(self->blocks, int32_t),
                    .rule_count = COUNT_OF(self->rules, int32_t),
                    .admissions = (ls_admission *)self->admissions.data,
                    .releases = (int32_t *)self->releases.data,
                    .rows = (ls_row *)self->rows.data,
                    .tokens = (int32_t *)self->tokens.data,
                    .blocks = (int32_t *)self->blocks.data,
                    .rules = (int32_t *)self->rules.data};
    plan.bucket = ls_plan_bucket(plan.rows, plan.row_count, &self->capacity);
    self->row_count = self->output_count = plan.bucket;
    for (int i = 0; i < plan.row_count && !plan.bucket; i++) {
        self->row_count += plan.rows[i].token_count;
        self->output_count += plan.rows[i].output_count;
    }

    ls_buffer_truncate(&self->encoded, 0);
    ls_plan_encode(&plan, &self->encoded);
    if (failed(self) || ls_plan_decode(self->encoded.data, self->encoded.size, &self->capacity,
                                       &self->plan, &self->err) != LS_OK)
        self->plan = (ls_plan){0};
    ls_buffer *parts[] = {&self->admissions, &self->releases, &self->rows,
                          &self->tokens,     &self->blocks,   &self->rules};
    for (size_t i = 0; i < LS_COUNT(parts); i++)
        ls_buffer_truncate(parts[i], 0);
    RIG_CALL(self, begin, &self->plan);
}

void rig_end(rig *self, float *logits)
{
    if (!logits) {
        logits = self->spare_logits;
        RIG_CALL(self, fill_random, logits, LS_F32,
                 (size_t)self->output_count * self->capacity.vocabulary, 0, 0, 0);
    }
    RIG_CALL(self, sample, logits, self->output_count);
    rig_finish(self);
}

void rig_finish(rig *self)
{
    if (!failed(self))
        self->ops->finish(self->context, &self->err);
    self->result = (ls_result){0};
    for (bool ready = false; !ready && !failed(self);) {
        RIG_CALL(self, collect, &self->result, &ready);
        if (!ready)
            ls_clock_sleep(20e-6);
    }
}

void rig_record(rig *self, int bucket, rig_body *body, void *args)
{
    for (int recording = 0; recording <= 1 && self->ops->record_begin; recording++) {
        self->row_count = self->output_count = bucket;
        RIG_CALL(self, begin, &(ls_plan){.bucket = bucket});
        if (recording && !failed(self))
            self->ops->record_begin(self->context, &self->err);
        body(self, args);
        if (recording && !failed(self))
            self->ops->record_end(self->context, &self->err);
        rig_end(self, NULL);
    }
}

void rig_replay(rig *self, rig_body *body, void *args)
{
    if (!self->ops->replay)
        body(self, args);
    else if (!failed(self))
        self->ops->replay(self->context, &self->err);
}

void rig_run_rows(rig *self, int rows, bool replay, rig_body *body, void *args)
{
    const int slots = replay ? rows : 1, tokens = rows / slots;
    for (int slot = 0; slot < slots; slot++) {
        rig_admit(self, slot, NULL, tokens, tokens, rig_greedy);
        rig_row(self, slot, tokens, replay, replay);
    }
    rig_begin(self);
    if (replay)
        rig_replay(self, body, args);
    else
        body(self, args);
    rig_end(self, NULL);
    for (int slot = 0; slot < slots; slot++)
        rig_release(self, slot);
}

ls_rope rig_rope(int width, float theta)
{
    ls_rope rope = {.width = width, .scale = 1, .theta = theta};
    for (int i = 0; i < width / 2; i++) {
        rope.frequencies[i] = (float)pow(theta, -2.0 * i / width);
        rope.long_frequencies[i] = rope.frequencies[i] / 4;
    }
    return rope;
}
