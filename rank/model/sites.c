#include "rank/model/sites.h"

#include <stdio.h>

/* One module: its name, which is NULL if the model lacks it, and the side that is cut. The other
 * side is the hidden state. */
typedef struct outline {
    const char *name;
    int32_t size;
    ls_range part;
    ls_role role;
} outline;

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

static outline whole(const char *name, int32_t size, ls_role role)
{
    return (outline){name, size, {0, size}, role};
}

static outline of_heads(const ls_scope *scope, const char *name, int32_t count, ls_range held)
{
    const int32_t size = scope->config->head_size;
    return (outline){
        name, count * size, {held.first * size, held.count * size}, LS_ROLE_PROJECTION};
}

static outline of_head_gains(const ls_scope *scope, const char *name, int32_t count, ls_range held)
{
    name = scope->config->head_norms ? name : NULL;
    return scope->config->architecture->gain_per_head ? of_heads(scope, name, count, held)
                                                      : of_heads(scope, name, 1, (ls_range){0, 1});
}

/* `member` counts from the gate. An MLP without a width is absent. */
static outline of_mlp(const ls_mlp_names *names, int member, int32_t width, ls_range part)
{
    const char *const members[] = {names->gate, names->up, names->down};
    return (outline){width > 0 ? members[member] : NULL, width, part, LS_ROLE_PROJECTION};
}

static outline outline_of(const ls_scope *scope, ls_site site)
{
    const ls_config *config = scope->config;
    const ls_module_names *names = scope->names;
    const ls_shard *shard = scope->shard;
    const ls_mixture experts = scope->sparse ? config->experts : (ls_mixture){0};
    const char *const norms[LS_SITE_COUNT] = {[LS_SITE_FINAL_NORM] = names->final_norm,
                                              [LS_SITE_ATTENTION_NORM] = names->attention_norm,
                                              [LS_SITE_ATTENTION_OUTPUT_NORM] =
                                                  names->attention_output_norm,
                                              [LS_SITE_MLP_NORM] = names->mlp_norm,
                                              [LS_SITE_MLP_OUTPUT_NORM] = names->mlp_output_norm};
    switch (site) {
    case LS_SITE_EMBEDDING:
        return (outline){names->embedding, config->vocabulary, shard->vocabulary,
                         LS_ROLE_EMBEDDING};
    case LS_SITE_POSITIONS: /* The ranks' rows are added, so the first alone has them. */
        return (outline){names->positions,
                         config->context_tokens,
                         {0, shard->rank == 0 ? config->context_tokens : 0},
                         LS_ROLE_EMBEDDING};
    case LS_SITE_HEAD:
        return (outline){names->head, config->vocabulary, shard->vocabulary, LS_ROLE_HEAD};
    case LS_SITE_QUERY:
    case LS_SITE_OUT:
        return of_heads(scope, site == LS_SITE_OUT ? names->out : names->query, config->heads,
                        shard->heads);
    case LS_SITE_KEY:
    case LS_SITE_VALUE:
        return of_heads(scope, site == LS_SITE_KEY ? names->key : names->value, config->kv_heads,
                        shard->kv_heads);
    case LS_SITE_GATE:
    case LS_SITE_UP:
    case LS_SITE_DOWN:
        return scope->sparse ? of_mlp(&names->shared, (int)site - LS_SITE_GATE,
                                      experts.shared_intermediate, shard->shared_intermediate)
                             : of_mlp(&names->mlp, (int)site - LS_SITE_GATE, config->intermediate,
                                      shard->intermediate);
    case LS_SITE_ROUTER:
        return whole(scope->sparse ? names->router : NULL, experts.count, LS_ROLE_ROUTER);
    case LS_SITE_SHARED_GATE:
        return whole(experts.shared_intermediate > 0 ? names->shared_gate : NULL, 1,
                     LS_ROLE_ROUTER);
    case LS_SITE_EXPERT_GATE:
    case LS_SITE_EXPERT_UP:
    case LS_SITE_EXPERT_DOWN:
        return of_mlp(&names->expert, (int)site - LS_SITE_EXPERT_GATE, experts.intermediate,
                      shard->expert_intermediate);
    case LS_SITE_QUERY_NORM:
        return of_head_gains(scope, names->query_norm, config->heads, shard->heads);
    case LS_SITE_KEY_NORM:
        return of_head_gains(scope, names->key_norm, config->kv_heads, shard->kv_heads);
    default:
        return whole(norms[site], config->hidden, LS_ROLE_PROJECTION);
    }
}

static bool writes_hidden(ls_site site)
{
    return site == LS_SITE_OUT || site == LS_SITE_DOWN || site == LS_SITE_EXPERT_DOWN;
}

static ls_segment segment_of(const ls_scope *scope, ls_site site, outline it)
{
    const ls_config *config = scope->config;
    const outline hidden = whole(NULL, config->hidden, it.role);
    const outline outputs = writes_hidden(site) ? hidden : it;
    const outline inputs = writes_hidden(site) ? it : hidden;
    const bool turned = site == LS_SITE_QUERY || site == LS_SITE_KEY || site >= LS_SITE_QUERY_NORM;
    ls_segment segment = {.outputs = outputs.size,
                          .inputs = inputs.size,
                          .output_part = outputs.part,
                          .input_part = inputs.part,
                          .role = it.role,
                          .paired_head = turned && config->paired_heads ? config->head_size : 0};
    if (site < LS_SITE_QUERY) {
        snprintf(segment.module, sizeof segment.module, "%s", it.name);
    } else {
        snprintf(segment.module, sizeof segment.module, "%s.%d.%s", scope->names->layers,
                 scope->layer, it.name);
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
                           .bias = leader == LS_SITE_QUERY ? config->qkv_bias
                                   : leader == LS_SITE_OUT ? config->out_bias
                                                           : of_mlp && config->mlp_bias};
    if (site == LS_SITE_HEAD || site == LS_SITE_ROUTER || site == LS_SITE_SHARED_GATE)
        spec.epilogue = LS_EPILOGUE_FLOAT;
    else if ((of_mlp && site != LS_SITE_DOWN) || leader == LS_SITE_EXPERT_GATE)
        spec.epilogue = ls_mlp_epilogue(config);
    for (ls_site it = leader; it < LS_SITE_COUNT && ls_site_leader(config, it) == leader; it++) {
        const outline module = outline_of(scope, it);
        if (module.name)
            spec.segments[spec.segment_count++] = segment_of(scope, it, module);
    }
    settle_fusion(&spec);
    return spec;
}

ls_segment ls_site_segment(const ls_scope *scope, ls_site site)
{
    return ls_site_spec(scope, site).segments[site - ls_site_leader(scope->config, site)];
}
