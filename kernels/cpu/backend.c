/* kernels/cpu/backend.c: the CPU's table, with its device, memory and collectives. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "common/memory.h"
#include "common/random.h"
#include "kernels/cpu/adapters.h"

#define HUGE_PAGE_BYTES ((size_t)2 << 20)
#define FILL_RUN 4096

const ls_cpu_isa *ls_cpu_isa_at(int index)
{
#ifdef __x86_64__
    /* Every processor with AVX2 and FMA has F16C. */
    bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                  __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw");
    if (avx512 && index-- == 0)
        return &ls_cpu_avx512;
    if (avx2 && index-- == 0)
        return &ls_cpu_avx2;
#endif
    return index == 0 ? &ls_cpu_portable : NULL;
}

void ls_cpu_use_isa(void *context, const ls_cpu_isa *isa)
{
    ((ls_cpu *)context)->isa = isa;
}

static ls_status cpu_count_devices(int *count, ls_error *err)
{
    (void)err;
    *count = 1;
    return LS_OK;
}

static ls_status cpu_open(const ls_backend_options *options, void **context, ls_error *err)
{
    (void)err;
    ls_cpu *self = LS_NEW(ls_cpu, 1);
    self->options = *options;
    self->options.thread_count = LS_MAX(options->thread_count, 1);
    self->isa = options->general_only ? &ls_cpu_portable : ls_cpu_isa_at(0);
    *context = self;
    return LS_OK;
}

static void cpu_describe(void *context, ls_device_info *out)
{
    const ls_cpu *self = context;
    int threads = self->options.thread_count;
    *out = (ls_device_info){.activations = LS_F32, .any_weight_dtype = true};
    snprintf(out->name, sizeof out->name, "CPU (%s, %d thread%s)", self->isa->name, threads,
             threads == 1 ? "" : "s");
    ls_cpu_memory(&out->memory_total, &out->memory_free);
}

static void cpu_close(void *context)
{
    if (context)
        ls_cpu_unconfigure(context);
    free(context);
}

static ls_status cpu_allocate(void *context, size_t size, void **out, ls_error *err)
{
    (void)context;
    bool huge = size >= HUGE_PAGE_BYTES;
    *out = NULL;
    if (posix_memalign(out, huge ? HUGE_PAGE_BYTES : 256, LS_MAX(size, 1)) != 0)
        return ls_fail(err, LS_ERR_MEMORY,
                       "the host has no %.1f GiB of memory to give; use a smaller model or KV "
                       "cache, or more nodes",
                       (double)size / (1 << 30));
    if (huge) /* Only advice: fewer page walks while weights stream by. */
        madvise(*out, size, MADV_HUGEPAGE);
    return LS_OK;
}

static void cpu_release(void *context, void *memory)
{
    (void)context;
    free(memory);
}

static ls_status cpu_copy(void *context, void *to, const void *from, size_t size, ls_error *err)
{
    (void)context, (void)err;
    if (size > 0)
        memcpy(to, from, size);
    return LS_OK;
}

typedef struct filling {
    char *to;
    ls_dtype dtype;
    size_t count;
    uint64_t seed;
    float mean, deviation;
} filling;

static void fill_run(ls_cpu *self, const void *shared, int run, int thread)
{
    (void)self, (void)thread;
    const filling *job = shared;
    size_t first = (size_t)run * FILL_RUN, count = LS_MIN(FILL_RUN, job->count - first);
    float values[FILL_RUN];
    for (size_t i = 0; i < count; i++)
        values[i] = job->mean + job->deviation * ls_random_bell(ls_random(job->seed, first + i));
    ls_dtype_convert(job->to + first * ls_dtype_size(job->dtype), job->dtype, values, LS_F32,
                     count);
}

static ls_status cpu_fill_random(void *context, void *to, ls_dtype dtype, size_t count,
                                 uint64_t seed, float mean, float deviation, ls_error *err)
{
    (void)err;
    filling job = {to, dtype, count, seed, mean, deviation};
    ls_cpu_parallel(context, fill_run, &job, LS_CEIL_DIV(count, FILL_RUN), 64.0 * (double)count);
    return LS_OK;
}

static ls_status cpu_all_reduce(void *context, void *values, size_t count, ls_error *err)
{
    const ls_backend_options *options = &((ls_cpu *)context)->options;
    const ls_collectives *group = options->collectives;
    ls_progress_add(&options->progress->collectives_entered, 1);
    LS_TRY(group->all_reduce(group->context, values, count, err));
    ls_progress_add(&options->progress->collectives_finished, 1);
    return LS_OK;
}

static ls_status cpu_norm(void *context, const ls_norm_args *args, ls_error *err)
{
    size_t count = (size_t)args->rows * args->width;
    if (args->reduces)
        LS_TRY(cpu_all_reduce(context, (void *)args->addend, count, err));
    return ls_cpu_norm(context, args, err);
}

static ls_status cpu_gather(void *context, const ls_gather_args *args, ls_error *err)
{
    const ls_cpu *self = context;
    const ls_collectives *group = self->options.collectives;
    size_t rows = ls_cpu_live_rows(self, args->rows), room = 0, vocabulary = 0;
    for (int rank = 0; rank < group->rank_count; rank++) {
        room = LS_MAX(room, rows * args->shards[rank].count);
        vocabulary += args->shards[rank].count;
    }
    ls_progress_add(&self->options.progress->collectives_entered, 1);
    LS_TRY(group->all_gather(group->context, args->part, args->scratch, room * sizeof(float), err));
    ls_progress_add(&self->options.progress->collectives_finished, 1);

    for (int rank = 0; rank < group->rank_count; rank++) {
        ls_range shard = args->shards[rank];
        for (size_t row = 0; row < rows; row++)
            memcpy(args->whole + row * vocabulary + shard.first,
                   args->scratch + rank * room + row * shard.count, shard.count * sizeof(float));
    }
    return LS_OK;
}

const ls_backend_ops ls_backend_cpu = {
    .version = LS_BACKEND_VERSION,
    .name = "cpu",
    .count_devices = cpu_count_devices,
    .open = cpu_open,
    .configure = ls_cpu_configure,
    .describe = cpu_describe,
    .close = cpu_close,
    .allocate = cpu_allocate,
    .release = cpu_release,
    .allocate_staging = cpu_allocate,
    .release_staging = cpu_release,
    .upload = cpu_copy,
    .download = cpu_copy,
    .fill_random = cpu_fill_random,
    .swap = ls_cpu_swap,
    .begin = ls_cpu_begin,
    .embed = ls_cpu_embed,
    .norm = cpu_norm,
    .linear = ls_cpu_linear,
    .attention = ls_cpu_attention,
    .pick = ls_cpu_pick,
    .experts = ls_cpu_experts,
    .spread = ls_cpu_spread,
    .temper = ls_cpu_temper,
    .all_reduce = cpu_all_reduce,
    .gather = cpu_gather,
    .send = ls_cpu_send,
    .receive = ls_cpu_receive,
    .hand_back = ls_cpu_hand_back,
    .take_back = ls_cpu_take_back,
    .sample = ls_cpu_sample,
    .sample_masked = ls_cpu_sample_masked,
    .accept = ls_cpu_accept,
    .open_drafter = ls_cpu_open_drafter,
    .finish = ls_cpu_finish,
    .collect = ls_cpu_collect,
    .adapters = &ls_cpu_adapter_ops,
};
