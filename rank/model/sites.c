#include "rank/model/sites.h"

#include <stdio.h>

bool ls_is_side_by_side(const ls_config *config)
{
    return !config->architecture->names->mlp_norm;
}

ls_epilogue ls_mlp_epilogue(const ls_config *config)
{
    if (!config->architecture->names->mlp.gate)
        return LS_EPILOGUE_GELU;
    return config->gelu ? LS_EPILOGUE_GELU_GATE : LS_EPILOGUE_SILU_GATE;
}

ls_site ls_site_leader(const ls_config *config, ls_site site)
{
    if (site == LS_SITE_KEY || site == LS_SITE_VALUE)
        return LS_SITE_QUERY;
    const bool gated = ls_epilogue_gates(ls_mlp_epilogue(config));
    return site == LS_SITE_EXPERT_UP || (site == LS_SITE_UP && gated) ? site - 1 : site;
}

static bool writes_hidden(ls_site site)
{
    return site == LS_SITE_OUT || site == LS_SITE_DOWN || site == LS_SITE_EXPERT_DOWN;
}

static ls_range elements_of(const ls_scope *scope, ls_range heads)
{
    const int32_t size = scope->config->head_size;
    return (ls_range){heads.first * size, heads.count * size};
}

/* The shard's part of the side of a module that is cut, which has `size` in all. */
static ls_range part_of(const ls_scope *scope, ls_site site, int32_t size)
{
    const ls_shard *shard = scope->shard;
    const bool gain_per_head = scope->config->architecture->gain_per_head;
    const ls_range whole = {0, size};
    switch (site) {
    case LS_SITE_EMBEDDING:
    case LS_SITE_HEAD:
        return shard->vocabulary;
    case LS_SITE_POSITIONS: /* The ranks' rows are added, so the first alone has them. */
        return shard->rank == 0 ? whole : (ls_range){0};
    case LS_SITE_QUERY:
    case LS_SITE_OUT:
        return elements_of(scope, shard->heads);
    case LS_SITE_KEY:
    case LS_SITE_VALUE:
        return elements_of(scope, shard->kv_heads);
    case LS_SITE_GATE:
    case LS_SITE_UP:
    case LS_SITE_DOWN:
        return scope->sparse ? shard->shared_intermediate : shard->intermediate;
    case LS_SITE_EXPERT_GATE:
    case LS_SITE_EXPERT_UP:
    case LS_SITE_EXPERT_DOWN:
        return shard->expert_intermediate;
    case LS_SITE_QUERY_NORM:
        return gain_per_head ? elements_of(scope, shard->heads) : whole;
    case LS_SITE_KEY_NORM:
        return gain_per_head ? elements_of(scope, shard->kv_heads) : whole;
    default:
        return whole;
    }
}

static ls_module_role role_of(ls_site site)
{
    if (ls_site_is_table(site))
        return LS_ROLE_EMBEDDING;
    if (site == LS_SITE_ROUTER || site == LS_SITE_SHARED_GATE)
        return LS_ROLE_ROUTER;
    return site == LS_SITE_HEAD ? LS_ROLE_HEAD : LS_ROLE_PROJECTION;
}

/* One side of a module is the hidden state, and the other is cut. */
static ls_segment segment_of(const ls_scope *scope, ls_site site, const char *name,
                             ls_extent extent)
{
    const ls_config *config = scope->config;
    const bool writes = writes_hidden(site);
    const int32_t size = writes || ls_site_is_table(site) ? extent.inputs : extent.outputs;
    const ls_range hidden = {0, config->hidden}, part = part_of(scope, site, size);
    const bool turned = site == LS_SITE_QUERY || site == LS_SITE_KEY || site >= LS_SITE_QUERY_NORM;
    ls_segment segment = {.outputs = writes ? hidden.count : size,
                          .inputs = writes ? size : hidden.count,
                          .output_part = writes ? hidden : part,
                          .input_part = writes ? part : hidden,
                          .role = role_of(site),
                          .paired_head = turned && config->paired_heads ? config->head_size : 0};
    if (site < LS_SITE_QUERY) {
        snprintf(segment.module, sizeof segment.module, "%s", name);
    } else {
        snprintf(segment.module, sizeof segment.module, "%s.%d.%s", scope->names->layers,
                 scope->layer, name);
        segment.transposed = config->transposed;
    }
    return segment;
}

/* Segments that name one module are its outputs in turn. */
static void settle_fusion(ls_linear_spec *spec)
{
    ls_segment *segments = spec->segments;
    if (spec->segment_count < 2 || strcmp(segments[0].module, segments[1].module) != 0)
        return;
    int32_t outputs = 0;
    for (int i = 0; i < spec->segment_count; i++) {
        segments[i].output_base = outputs;
        outputs += segments[i].outputs;
    }
    for (int i = 0; i < spec->segment_count; i++)
        segments[i].outputs = outputs;
}

ls_linear_spec ls_site_spec(const ls_scope *scope, ls_site site)
{
    const ls_config *config = scope->config;
    const ls_site leader = ls_site_leader(config, site);
    const bool of_mlp = leader >= LS_SITE_GATE && leader <= LS_SITE_DOWN;
    ls_linear_spec spec = {.shard = scope->shard,
                           .site = site,
                           .split = writes_hidden(site) ? LS_SPLIT_INPUTS : LS_SPLIT_OUTPUTS,
                           .bias = ls_site_extent(config, site, scope->sparse).bias};
    if (site == LS_SITE_HEAD || site == LS_SITE_ROUTER || site == LS_SITE_SHARED_GATE)
        spec.epilogue = LS_EPILOGUE_FLOAT;
    else if ((of_mlp && site != LS_SITE_DOWN) || leader == LS_SITE_EXPERT_GATE)
        spec.epilogue = ls_mlp_epilogue(config);
    for (ls_site it = leader; it < LS_SITE_COUNT && ls_site_leader(config, it) == leader; it++) {
        const char *name = ls_site_name(scope->names, it, scope->sparse);
        const ls_extent extent = ls_site_extent(config, it, scope->sparse);
        if (name && extent.outputs > 0)
            spec.segments[spec.segment_count++] = segment_of(scope, it, name, extent);
    }
    settle_fusion(&spec);
    return spec;
}

ls_segment ls_site_segment(const ls_scope *scope, ls_site site)
{
    return ls_site_spec(scope, site).segments[site - ls_site_leader(scope->config, site)];
}
