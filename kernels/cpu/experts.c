/* kernels/cpu/experts.c: a mixture of experts. The rows' choices are sorted by expert, so that each
 * expert's weights are read once. A row adds its results from the likeliest expert down. */
#include "kernels/cpu/adapters.h"

typedef struct choice {
    int32_t expert; /* Among those held; -1 for another rank's. */
    int32_t place;  /* In the sorted order. */
    float share;
} choice;

typedef struct mixture {
    const ls_experts_args *args;
    int held;
    choice *choices; /* [rows, chosen] */
    float *results;  /* By place. */
} mixture;

static void choose(ls_cpu *self, const void *shared, int row, int thread)
{
    (void)thread;
    const mixture *job = shared;
    const ls_experts_args *args = job->args;
    const float *logits = args->logits + (size_t)row * args->expert_count;
    const float greatest = self->isa->greatest(logits, args->expert_count);
    choice *choices = job->choices + (size_t)row * args->chosen;
    bool taken[LS_EXPERTS_MAX] = {false};
    float total = 0;
    for (int c = 0; c < args->chosen; c++) {
        int best = 0;
        for (int e = 1; e < args->expert_count; e++) {
            if (taken[best] || (!taken[e] && logits[e] > logits[best]))
                best = e;
        }
        taken[best] = true;
        int expert = best - args->held.first;
        choices[c] = (choice){.expert = expert >= 0 && expert < job->held ? expert : -1,
                              .share = expf(logits[best] - greatest)};
        total += choices[c].share;
    }
    if (!args->renormalize)
        total = (float)self->isa->sum_exp(logits, args->expert_count, greatest);
    for (int c = 0; c < args->chosen; c++)
        choices[c].share /= total;
}

/* A counting sort. Returns how many choices fell on experts that are held. */
static int sort_choices(const mixture *job, int count, int32_t *sources, int32_t *experts,
                        ls_cpu_run *runs, int *run_count)
{
    int places[LS_EXPERTS_MAX] = {0}, total = 0;
    for (int i = 0; i < count; i++) {
        if (job->choices[i].expert >= 0)
            places[job->choices[i].expert]++;
    }
    for (int expert = 0; expert < job->held; expert++) {
        int end = total + places[expert];
        places[expert] = total;
        for (int first = total; first < end; first += LS_CPU_ROWS_MAX)
            runs[(*run_count)++] =
                (ls_cpu_run){expert, {first, LS_MIN(LS_CPU_ROWS_MAX, end - first)}};
        total = end;
    }
    for (int i = 0; i < count; i++) {
        choice *it = &job->choices[i];
        if (it->expert >= 0) {
            it->place = places[it->expert]++;
            sources[it->place] = i / job->args->chosen;
            experts[it->place] = it->expert;
        }
    }
    return total;
}

static void mix(ls_cpu *self, const void *shared, int row, int thread)
{
    (void)self, (void)thread;
    const mixture *job = shared;
    const ls_experts_args *args = job->args;
    const size_t width = args->down.outputs;
    float *out = (float *)args->out + row * width;
    const float weight = args->shared ? 1 / (1 + expf(-args->shared_logit[row])) : 0;
    for (size_t i = 0; i < width; i++)
        out[i] = args->shared ? weight * ((const float *)args->shared)[row * width + i] : 0;
    for (int c = 0; c < args->chosen; c++) {
        const choice it = job->choices[(size_t)row * args->chosen + c];
        if (it.expert < 0)
            continue;
        const float *result = job->results + it.place * width;
#pragma omp simd
        for (size_t i = 0; i < width; i++)
            out[i] += it.share * result[i];
    }
}

static void *take(char **room, size_t bytes)
{
    *room += bytes;
    return *room - bytes;
}

static void multiply_amended(ls_cpu *self, ls_linear_args product, const ls_cpu_routing *routing,
                             const ls_expert_targets *targets, const ls_cpu_pairs *pairs)
{
    const ls_amend_args amendment = ls_expert_amendment(targets, &product);
    ls_cpu_multiply(self, &product, routing);
    if (amendment.target.count > 0)
        ls_cpu_amend(self, &amendment, pairs);
}

ls_status ls_cpu_experts(void *context, const ls_experts_args *args, ls_error *err)
{
    return ls_cpu_adapted_experts(context, args, &(ls_expert_targets){0}, err);
}

ls_status ls_cpu_adapted_experts(void *context, const ls_experts_args *args,
                                 const ls_expert_targets *targets, ls_error *err)
{
    (void)err;
    ls_cpu *self = context;
    const int rows = ls_cpu_live_rows(self, args->rows), pairs = rows * args->chosen;
    mixture job = {.args = args, .held = args->up.outputs > 0 ? args->held.count : 0};

    /* The parts of ls_experts_scratch. */
    char *room = args->scratch;
    char *lists = take(&room, ls_scratch_part(pairs + args->expert_count + 64, 32, 1));
    job.choices = take(&lists, pairs * sizeof(choice));
    int32_t *sources = take(&lists, pairs * sizeof(int32_t));
    int32_t *experts = take(&lists, pairs * sizeof(int32_t));
    ls_cpu_run *runs = (ls_cpu_run *)lists;
    float *inner = take(&room, ls_scratch_part(pairs, args->up.outputs / 2, sizeof(float)));
    job.results = take(&room, ls_scratch_part(pairs, args->down.outputs, sizeof(float)));

    ls_cpu_parallel(self, choose, &job, rows, 32.0 * pairs * args->expert_count);
    ls_cpu_routing routing = {.stacks = job.held, .runs = runs, .sources = sources};
    const int sorted = sort_choices(&job, pairs, sources, experts, runs, &routing.run_count);
    ls_linear_args up = {.weight = args->up,
                         .epilogue = args->epilogue,
                         .rows = sorted,
                         .in = args->in,
                         .scratch = room,
                         .out = inner};
    multiply_amended(self, up, &routing, targets, &(ls_cpu_pairs){sources, experts, true});
    routing.sources = NULL;
    ls_linear_args down = {
        .weight = args->down, .rows = sorted, .in = inner, .scratch = room, .out = job.results};
    multiply_amended(self, down, &routing, targets, &(ls_cpu_pairs){sources, experts, false});
    ls_cpu_parallel(self, mix, &job, rows, 8.0 * pairs * args->down.outputs);
    return LS_OK;
}
