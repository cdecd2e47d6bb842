#include "cli/commands/plan_report.h"

#include <jansson.h>
#include <stdio.h>

#include "checkpoint/inventory.h"
#include "rank/swap_space.h"

#define BAR_WIDTH 48

static bool fits(const ls_plan_report *self)
{
    return self->forecast.verdict.status == LS_OK;
}

/* How many could run at once if each filled the whole context. */
static int32_t full_sequences(const ls_capacity *capacity)
{
    return LS_MIN(capacity->slots,
                  capacity->blocks / ls_blocks_needed(capacity->groups, capacity->context_tokens));
}

static ls_memory_plan plan_of(const ls_plan_report *self, int rank)
{
    return self->forecast.plans[rank];
}

static size_t card_of(const ls_plan_report *self, int rank)
{
    return self->setup.cards ? (size_t)self->setup.cards[rank] : self->card;
}

static size_t cache_bytes(const ls_plan_report *self, const ls_memory_plan *plan)
{
    return plan->block * self->forecast.capacity.blocks;
}

static size_t swap_bytes(const ls_plan_report *self, const ls_memory_plan *plan)
{
    return ls_model_block(plan) * self->forecast.capacity.host_blocks;
}

static size_t total_bytes(const ls_plan_report *self, const ls_memory_plan *plan)
{
    return plan->runtime + ls_memory_plan_fixed(plan) + cache_bytes(self, plan);
}

static json_t *range_json(ls_range range)
{
    return json_pack("{si si}", "first", range.first, "count", range.count);
}

static json_t *rank_json(const ls_plan_report *self, int rank)
{
    ls_memory_plan plan = plan_of(self, rank);
    json_t *bytes =
        json_pack("{sI sI sI sI sI sI sI sI}", "weights", (json_int_t)plan.weights, "activations",
                  (json_int_t)plan.activations, "logits", (json_int_t)plan.logits, "backend",
                  (json_int_t)plan.backend, "graphs", (json_int_t)plan.graphs, "runtime",
                  (json_int_t)plan.runtime, "kv_cache", (json_int_t)cache_bytes(self, &plan),
                  "total", (json_int_t)total_bytes(self, &plan));
    if (plan.adapter_slots > 0)
        json_object_set_new(bytes, "adapters", json_integer((json_int_t)plan.adapter_slots));
    const ls_shard *shard = &plan.shard;
    return json_pack("{si si sI sI so so so so so so so so so}", "rank", rank, "stage",
                     shard->stage, "swap_space", (json_int_t)swap_bytes(self, &plan), "gpu_memory",
                     (json_int_t)card_of(self, rank), "layers", range_json(shard->layers), "heads",
                     range_json(shard->heads), "kv_heads", range_json(shard->kv_heads),
                     "intermediate", range_json(shard->intermediate), "vocabulary",
                     range_json(shard->vocabulary), "experts", range_json(shard->experts),
                     "expert_intermediate", range_json(shard->expert_intermediate),
                     "shared_intermediate", range_json(shard->shared_intermediate), "bytes", bytes);
}

void ls_plan_report_print_json(const ls_plan_report *self)
{
    const ls_capacity *capacity = &self->forecast.capacity;
    json_t *ranks = json_array(), *remedies = json_array();
    for (int rank = 0; rank < self->setup.rank_count; rank++)
        json_array_append_new(ranks, rank_json(self, rank));
    for (int i = 0; i < self->remedy_count; i++)
        json_array_append_new(remedies,
                              json_pack("{ss si}", "options", self->remedies[i].options,
                                        "longest_context", self->remedies[i].longest_context));
    const ls_setup *setup = &self->setup;
    json_t *root = json_pack(
        "{sb si si ss ss ss ss? sb sI si si si si si si si so so}", "fits", fits(self), "replicas",
        self->grid.replicas, "stages", self->grid.stages, "model_type",
        setup->config->architecture->model_type, "dtype", ls_dtype_name(setup->dtype),
        "kv_cache_dtype", ls_dtype_name(ls_cache_dtype(setup)), "quantization",
        ls_quantization_name(&setup->config->quantization), "from_tensors",
        setup->inventory->tensors != NULL, "gpu_memory", (json_int_t)self->card, "max_model_len",
        capacity->context_tokens, "longest_context", self->forecast.longest_context, "sequences",
        full_sequences(capacity), "kv_blocks", capacity->blocks, "kv_tokens",
        ls_cache_tokens(capacity, capacity->blocks), "swap_tokens",
        ls_cache_tokens(capacity, capacity->host_blocks), "layer_groups",
        ls_group_count(capacity->groups), "ranks", ranks, "would_fit", remedies);
    json_dumpf(root, stdout, JSON_INDENT(2));
    putchar('\n');
    json_decref(root);
}

static void print_range(ls_range range)
{
    char text[32] = "none";
    if (range.count == 1)
        snprintf(text, sizeof text, "%d", range.first);
    else if (range.count > 1)
        snprintf(text, sizeof text, "%d-%d", range.first, range.first + range.count - 1);
    printf("  %13s", text);
}

static void print_shards(const ls_plan_report *self)
{
    bool sparse = self->setup.config->experts.count > 0;
    bool staged = self->grid.stages > 1;
    printf("\nrank  ");
    if (staged)
        printf("stage  %13s  ", "layers");
    printf("%13s  %13s  ", "heads", "KV heads");
    if (sparse)
        printf("%13s  ", "experts");
    printf("%13s  %13s\n", sparse ? "their MLP" : "MLP", "vocabulary");
    for (int rank = 0; rank < self->setup.rank_count; rank++) {
        ls_shard shard = plan_of(self, rank).shard;
        printf("%4d", rank);
        if (staged) {
            printf("  %5d", shard.stage);
            print_range(shard.layers);
        }
        print_range(shard.heads);
        print_range(shard.kv_heads);
        if (sparse)
            print_range(shard.experts);
        print_range(sparse ? shard.expert_intermediate : shard.intermediate);
        print_range(ls_shard_is_first(&shard) || ls_shard_is_last(&shard) ? shard.vocabulary
                                                                          : (ls_range){0});
        putchar('\n');
    }
}

/* The bar is the card; it ends in '>' where the parts run over. */
static void print_memory(const ls_plan_report *self, int rank)
{
    static const char marks[] = "#+=.";
    ls_memory_plan plan = plan_of(self, rank);
    size_t total = total_bytes(self, &plan), cache = cache_bytes(self, &plan);
    size_t ends[] = {plan.weights, total - cache, total, SIZE_MAX};
    char bar[BAR_WIDTH + 1] = "";
    for (int cell = 0, part = 0; cell < BAR_WIDTH; cell++) {
        while ((cell + 0.5) / BAR_WIDTH * (double)card_of(self, rank) >= (double)ends[part])
            part++;
        bar[cell] = marks[part];
    }
    printf("%4d  %10s  %10s  %10s  %10s  [%s%c\n", rank, ls_size_format((double)plan.weights).text,
           ls_size_format((double)(ends[1] - ends[0])).text, ls_size_format((double)cache).text,
           ls_size_format((double)total).text, bar, total > card_of(self, rank) ? '>' : ']');
}

static void print_swap_space(const ls_plan_report *self)
{
    const ls_capacity *capacity = &self->forecast.capacity;
    double most = 0, all = 0;
    for (int rank = 0; rank < self->setup.rank_count; rank++) {
        double bytes = (double)swap_bytes(self, &self->forecast.plans[rank]);
        most = fmax(most, bytes);
        all += bytes * self->grid.replicas;
    }
    if (all == 0)
        return;
    printf("  swap space       %d tokens, in %s of host memory a rank and %s in all\n",
           ls_cache_tokens(capacity, capacity->host_blocks), ls_size_format(most).text,
           ls_size_format(all).text);
    double room = ls_swap_space_room(ls_host_memory_free(), 1, 0);
    if (all > room)
        printf("                   a host like this one would cut its ranks' to %s in all\n",
               ls_size_format(room).text);
}

static void print_adapters(const ls_plan_report *self)
{
    const ls_capacity *capacity = &self->forecast.capacity;
    double most = 0;
    for (int rank = 0; rank < self->setup.rank_count; rank++)
        most = fmax(most, (double)self->forecast.plans[rank].adapter_place);
    if (capacity->adapter_slots > 0)
        printf("  adapters         %d of up to %s a rank; %d on the host, in up to %s a rank\n",
               capacity->adapter_slots, ls_size_format(most).text, capacity->adapter_places,
               ls_size_format(most * capacity->adapter_places).text);
}

static void print_verdict(const ls_plan_report *self)
{
    const ls_capacity *capacity = &self->forecast.capacity;
    int32_t own = self->setup.config->context_tokens;
    if (!fits(self)) {
        printf("\nIt does not fit with a context of %d tokens.%s\n", capacity->context_tokens,
               self->remedy_count > 0 ? " Each of these would:" : "");
        for (int i = 0; i < self->remedy_count; i++)
            printf("  %-48s  longest context %d\n", self->remedies[i].options,
                   self->remedies[i].longest_context);
        return;
    }
    printf("\nIt fits.\n");
    printf("  KV cache         %d tokens\n", ls_cache_tokens(capacity, capacity->blocks));
    if (capacity->groups.sliding > 0)
        printf("  sliding layers   keep only their window of %d tokens\n", capacity->groups.window);
    print_swap_space(self);
    print_adapters(self);
    printf("  longest context  %d tokens, of the model's %d\n", self->forecast.longest_context,
           own);
    printf("  sequences        %d of %d tokens at once; up to %d shorter ones\n",
           full_sequences(capacity), capacity->context_tokens, capacity->slots);
    if (self->setup.limits.max_model_len == 0 && capacity->context_tokens < own)
        printf("Start it with --max-model-len auto, or a length that fits.\n");
}

void ls_plan_report_print_text(const ls_plan_report *self)
{
    const ls_config *config = self->setup.config;
    printf("%s with %d layers, in %s, on ", config->architecture->model_type, config->layers,
           ls_dtype_name(self->setup.dtype));
    if (!self->setup.cards)
        printf("%d x %s", self->setup.rank_count, ls_size_format((double)self->card).text);
    for (int rank = 0; self->setup.cards && rank < self->setup.rank_count; rank++)
        printf("%s%s", rank > 0 ? " + " : "", ls_size_format((double)card_of(self, rank)).text);
    if (self->grid.replicas > 1)
        printf(", in each of %d replicas", self->grid.replicas);
    putchar('\n');
    const char *format = ls_quantization_name(&config->quantization);
    if (format)
        printf("The weights are quantized (%s), and sized by %s.\n", format,
               self->setup.inventory->tensors ? "their tensors" : "the config alone");
    const ls_memory_plan last = plan_of(self, self->setup.rank_count - 1);
    if (self->setup.draft_config)
        printf("The draft model has %s of the last rank's weights, and %.0f%% of its KV cache.\n",
               ls_size_format((double)last.draft_weights).text,
               100.0 * (double)last.draft_block / (double)LS_MAX(last.block, 1));
    print_shards(self);
    printf("\nrank  %10s  %10s  %10s  %10s\n", "# weights", "+ working", "= KV cache", "total");
    for (int rank = 0; rank < self->setup.rank_count; rank++)
        print_memory(self, rank);
    print_verdict(self);
}
