/* An image has the deltas of the sites outside the layers, and then each layer's: one for each
 * site, the gate and up of each expert in turn, and each expert's down. */
#include "rank/adapters/layout.h"

#include "rank/model/sites.h"

#define OUTER_SITES LS_SITE_QUERY
#define LAYER_SITES (LS_SITE_COUNT - OUTER_SITES)
#define ARRAY_ALIGNMENT 128
#define SMALL_TABLES ((size_t)64 << 20)

static ls_cut cut_of(const ls_adapter_layout *self, ls_site site, bool sparse)
{
    const ls_shard *shard = &self->shard;
    const ls_scope scope = {self->config, self->config->architecture->names, shard, 0, sparse};
    const ls_segment segment = ls_site_segment(&scope, site);
    ls_cut cut = {segment.module[0] && site < LS_SITE_QUERY_NORM, segment.output_part,
                  segment.input_part};
    if (site == LS_SITE_EMBEDDING || site == LS_SITE_HEAD)
        cut.outputs.count += self->added;
    if (site < OUTER_SITES)
        cut.held &= ls_site_is_table(site) ? ls_shard_is_first(shard) : ls_shard_is_last(shard);
    if (ls_site_is_norm(site))
        cut.inputs = (ls_range){0, 1};
    return ls_site_is_table(site) ? (ls_cut){cut.held, cut.inputs, cut.outputs} : cut;
}

ls_adapter_layout ls_adapter_layout_of(const ls_config *config, const ls_shard *shard,
                                       const ls_capacity *capacity, ls_dtype activations)
{
    ls_adapter_layout self = {
        .config = config,
        .shard = *shard,
        .dtype = activations,
        .rank = LS_ROUND_UP(capacity->adapter_rank, LS_RANK_STEP),
        .added = shard->rank == shard->rank_count - 1 ? capacity->added_vocabulary : 0,
        .layer_deltas = LAYER_SITES + 3 * shard->experts.count};
    self.delta_count = OUTER_SITES + shard->layers.count * self.layer_deltas;
    for (int sparse = 0; sparse < 2; sparse++) {
        for (int site = 0; site < LS_SITE_COUNT; site++)
            self.cuts[sparse][site] = cut_of(&self, site, sparse);
    }
    return self;
}

static ls_cut cut_at(const ls_adapter_layout *self, ls_site site, int32_t layer)
{
    return self->cuts[site >= OUTER_SITES && self->config->sparse[layer]][site];
}

ls_spot ls_adapter_layout_spot(const ls_adapter_layout *self, int32_t delta)
{
    if (delta < OUTER_SITES)
        return (ls_spot){delta, LS_NO_LAYER, 0, self->cuts[0][delta]};
    const ls_range experts = self->shard.experts;
    const int32_t within = (delta - OUTER_SITES) % self->layer_deltas,
                  of_experts = within - LAYER_SITES;
    ls_spot spot = {.layer = self->shard.layers.first + (delta - OUTER_SITES) / self->layer_deltas};
    if (of_experts < 0) {
        spot.site = OUTER_SITES + within;
    } else if (of_experts < 2 * experts.count) {
        spot.site = LS_SITE_EXPERT_GATE + of_experts % 2;
        spot.expert = experts.first + of_experts / 2;
    } else {
        spot.site = LS_SITE_EXPERT_DOWN;
        spot.expert = experts.first + of_experts - 2 * experts.count;
    }
    if (ls_site_is_expert(spot.site) == (of_experts >= 0))
        spot.cut = cut_at(self, spot.site, spot.layer);
    return spot;
}

int32_t ls_adapter_layout_delta(const ls_adapter_layout *self, ls_site site, int32_t layer)
{
    if (site < OUTER_SITES)
        return site;
    const int32_t first = OUTER_SITES + (layer - self->shard.layers.first) * self->layer_deltas;
    if (site == LS_SITE_EXPERT_DOWN)
        return first + LAYER_SITES + 2 * self->shard.experts.count;
    return first + (ls_site_is_expert(site) ? LAYER_SITES + (int32_t)site - LS_SITE_EXPERT_GATE
                                            : (int32_t)site - OUTER_SITES);
}

ls_target ls_adapter_layout_target(const ls_adapter_layout *self, ls_site site, int32_t layer)
{
    site = ls_site_leader(self->config, site);
    ls_target target = {.delta = ls_adapter_layout_delta(self, site, layer),
                        .inputs = cut_at(self, site, layer).inputs.count,
                        .rank = self->rank};
    for (ls_site it = site; it < LS_SITE_COUNT && ls_site_leader(self->config, it) == site; it++)
        target.outputs[target.count++] = cut_at(self, it, layer).outputs.count;
    return target;
}

size_t ls_adapter_layout_start(const ls_adapter_layout *self)
{
    return LS_ROUND_UP(sizeof(ls_image_header) + self->delta_count * sizeof(ls_delta),
                       ARRAY_ALIGNMENT);
}

static int64_t place_array(bool present, size_t bytes, size_t *end)
{
    if (!present)
        return 0;
    const size_t at = *end;
    *end += LS_ROUND_UP(bytes, ARRAY_ALIGNMENT);
    return (int64_t)at;
}

ls_delta ls_adapter_layout_place(const ls_adapter_layout *self, const ls_spot *spot,
                                 ls_delta_shape shape, size_t *end)
{
    const size_t outputs = spot->cut.outputs.count, inputs = spot->cut.inputs.count;
    const size_t element = ls_dtype_size(self->dtype);
    ls_delta delta = {.rank = LS_ROUND_UP(shape.rank, LS_RANK_STEP)};
    delta.a = place_array(delta.rank > 0, delta.rank * inputs * element, end);
    delta.b = place_array(delta.rank > 0, outputs * delta.rank * element, end);
    delta.whole = place_array(shape.whole, outputs * inputs * element, end);
    delta.gains = place_array(shape.gains, outputs * sizeof(float), end);
    delta.bias = place_array(shape.bias, outputs * element, end);
    return delta;
}

size_t ls_adapter_layout_slot_bytes(const ls_adapter_layout *self, bool tables)
{
    const ls_config *config = self->config;
    tables |= 2 * (size_t)config->vocabulary * config->hidden * ls_dtype_size(self->dtype) <=
              SMALL_TABLES;
    size_t end = ls_adapter_layout_start(self);
    for (int32_t i = 0; i < self->delta_count; i++) {
        const ls_spot spot = ls_adapter_layout_spot(self, i);
        const bool norm = ls_site_is_norm(spot.site);
        const bool of_vocabulary = spot.site == LS_SITE_EMBEDDING || spot.site == LS_SITE_HEAD;
        const bool large = ls_site_is_projection(spot.site) || ls_site_is_expert(spot.site);
        const ls_delta_shape most = {.rank = norm ? 0 : self->rank,
                                     .gains = !norm,
                                     .whole = of_vocabulary ? tables : !large,
                                     .bias = true};
        if (spot.cut.held)
            ls_adapter_layout_place(self, &spot, most, &end);
    }
    return end;
}
