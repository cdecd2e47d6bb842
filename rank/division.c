#include "rank/division.h"

#include <stdlib.h>

#include "common/memory.h"
#include "rank/model/weights.h"

#define ALIKE 1.05 /* Cards of one kind differ a little, by their ECC and their drivers. */
/* What a rank takes of a card whatever its shard: the runtime, graphs and activations. */
#define OVERHEAD 2e9
/* A sum of such powers is ruled by its greatest term, but heeds the others. */
#define STEEPNESS 8

static int stages_of(const ls_setup *setup)
{
    return LS_MAX(setup->limits.stages, 1);
}

/* What is left of a rank's memory for weights and KV cache. */
static double room_of(const ls_setup *setup, int rank, size_t card)
{
    const ls_numbers *given = &setup->limits.shard_memory;
    double memory = given->count > 0 ? (double)given->items[given->count > 1 ? rank : 0]
                    : setup->cards   ? (double)setup->cards[rank]
                                     : (double)card;
    if (!setup->on_gpu)
        return memory;
    return fmax(memory * ls_utilization(setup) - OVERHEAD, memory / 16);
}

static bool are_alike(const double *rooms, int count)
{
    double least = INFINITY, most = 0;
    for (int i = 0; i < count; i++) {
        least = fmin(least, rooms[i]);
        most = fmax(most, rooms[i]);
    }
    return most <= least * ALIKE;
}

ls_shard ls_division_shard(const ls_setup *setup, int rank)
{
    int stages = stages_of(setup), width = setup->rank_count / stages, stage = rank / width;
    double *rooms = LS_NEW(double, width);
    for (int i = 0; i < width; i++)
        rooms[i] = room_of(setup, stage * width + i, 0);
    ls_shard shard =
        ls_shard_by_shares(setup->config, setup->limits.enable_expert_parallel, rank % width, width,
                           are_alike(rooms, width) ? NULL : rooms);
    free(rooms);
    if (stages == 1)
        return shard;
    shard.stage = stage;
    shard.stage_count = stages;
    shard.layers.count = setup->stage_layers[stage];
    for (int i = 0; i < stage; i++)
        shard.layers.first += setup->stage_layers[i];
    return shard;
}

/* The whole model's bytes. */
typedef struct sizes {
    double before[LS_LAYERS_MAX + 1]; /* Of the layers before each. */
    double embedding, head;
} sizes;

static ls_status weigh(const ls_setup *setup, sizes *out, ls_error *err)
{
    const ls_config *config = setup->config;
    ls_shard whole = ls_shard_for(config, false, 0, 1);
    ls_loader loader = {.source = ls_setup_source(setup)};
    ls_weights *weights;
    ls_status status = ls_weights_list(config, setup->inventory, &whole, &loader, &weights, err);
    *out =
        (sizes){.embedding = (double)weights->embedding_bytes, .head = (double)weights->head_bytes};
    for (int layer = 0; layer < config->layers; layer++)
        out->before[layer + 1] = out->before[layer] + (double)weights->layers[layer].bytes;
    free(weights);
    ls_loader_free(&loader);
    return status;
}

/* Gives each stage a run of layers, such that its bytes are in proportion to its share. */
static void balance(const sizes *model, int layers, const double *shares, int stages, int32_t *out)
{
    /* For the first `end` layers on the stages so far: the least cost, and where the last begins.
     */
    double *costs = LS_NEW(double, layers + 1);
    int *firsts = LS_NEW(int, stages *(layers + 1));
    for (int end = 1; end <= layers; end++)
        costs[end] = INFINITY;
    for (int stage = 0; stage < stages; stage++) {
        double ends = (stage == 0 ? model->embedding : 0) + (stage == stages - 1 ? model->head : 0);
        for (int end = layers; end >= 0; end--) {
            costs[end] = INFINITY;
            for (int first = end - 1; first >= stage; first--) {
                double load = (model->before[end] - model->before[first] + ends) / shares[stage];
                double cost = costs[first] + shares[stage] * pow(load, STEEPNESS);
                /* Among equals, earlier stages get the spare layers, whatever the rounding. */
                if (cost < costs[end] * (1 - 1e-9)) {
                    costs[end] = cost;
                    firsts[stage * (layers + 1) + end] = first;
                }
            }
        }
    }
    for (int stage = stages - 1, end = layers; stage >= 0; end -= out[stage--])
        out[stage] = end - firsts[stage * (layers + 1) + end];
    free(costs);
    free(firsts);
}

/* A step reads the layers and the head, so they count in full. The embedding costs no time, and
 * counts as far as memory is scarce. */
static ls_status choose_layers(ls_setup *setup, size_t card, ls_error *err)
{
    const int stages = stages_of(setup), layers = setup->config->layers;
    sizes model;
    LS_TRY(weigh(setup, &model, err));
    double *shares = LS_NEW(double, stages), room = 0;
    for (int rank = 0; rank < setup->rank_count; rank++)
        shares[rank / (setup->rank_count / stages)] += room_of(setup, rank, card);
    for (int stage = 0; stage < stages; stage++)
        room += shares[stage];
    bool alike = are_alike(shares, stages);
    for (int stage = 0; stage < stages; stage++)
        shares[stage] = alike ? 1 : shares[stage] / room;
    double bytes = model.embedding + model.before[layers] + model.head;
    model.embedding *= room > 0 ? fmin(bytes / room, 1) : 0;
    balance(&model, layers, shares, stages, setup->stage_layers);
    free(shares);
    return LS_OK;
}

static ls_status take_layers(ls_setup *setup, ls_error *err)
{
    const ls_numbers *given = &setup->limits.pipeline_layers;
    if (given->count != stages_of(setup))
        return ls_fail(err, LS_ERR_OPTION,
                       "--pipeline-layers lists %d stages, but --pipeline-parallel-size is %d; "
                       "give a number of layers for each stage",
                       given->count, stages_of(setup));
    int64_t sum = 0;
    for (int stage = 0; stage < given->count; stage++)
        sum += setup->stage_layers[stage] = (int32_t)given->items[stage];
    if (sum != setup->config->layers)
        return ls_fail(err, LS_ERR_OPTION,
                       "--pipeline-layers adds up to %jd, but the model has %d layers; change it, "
                       "or leave it out",
                       (intmax_t)sum, setup->config->layers);
    return LS_OK;
}

ls_status ls_divide(ls_setup *setup, size_t card, ls_error *err)
{
    const ls_limits *limits = &setup->limits;
    if (stages_of(setup) > setup->config->layers)
        return ls_fail(err, LS_ERR_OPTION,
                       "--pipeline-parallel-size %d is more than the model's %d layers; lower it, "
                       "and give the other ranks to --tensor-parallel-size",
                       limits->stages, setup->config->layers);
    if (limits->shard_memory.count > 1 && limits->shard_memory.count != setup->rank_count)
        return ls_fail(err, LS_ERR_OPTION,
                       "--shard-memory lists %d sizes, but a replica has %d ranks; give one for "
                       "each, stage by stage, or one for all",
                       limits->shard_memory.count, setup->rank_count);
    if (limits->pipeline_layers.count > 0)
        return take_layers(setup, err);
    return stages_of(setup) > 1 ? choose_layers(setup, card, err) : LS_OK;
}
