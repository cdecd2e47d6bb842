#include "checkpoint/site.h"

ls_extent ls_site_extent(const ls_config *config, ls_site site, bool sparse)
{
    const ls_architecture *architecture = config->architecture;
    const ls_mixture experts = sparse ? config->experts : (ls_mixture){0};
    const int32_t hidden = config->hidden, size = config->head_size;
    const int32_t width = sparse ? experts.shared_intermediate : config->intermediate;
    switch (site) {
    case LS_SITE_EMBEDDING:
        return (ls_extent){hidden, config->vocabulary, false};
    case LS_SITE_POSITIONS:
        return (ls_extent){hidden, config->context_tokens, false};
    case LS_SITE_HEAD:
        return (ls_extent){config->vocabulary, hidden, false};
    case LS_SITE_QUERY:
        return (ls_extent){config->heads * size, hidden, config->qkv_bias};
    case LS_SITE_KEY:
    case LS_SITE_VALUE:
        return (ls_extent){config->kv_heads * size, hidden, config->qkv_bias};
    case LS_SITE_OUT:
        return (ls_extent){hidden, config->heads * size, config->out_bias};
    case LS_SITE_GATE:
    case LS_SITE_UP:
        return (ls_extent){width, hidden, config->mlp_bias};
    case LS_SITE_DOWN:
        return (ls_extent){width ? hidden : 0, width, config->mlp_bias};
    case LS_SITE_ROUTER:
        return (ls_extent){experts.count, hidden, false};
    case LS_SITE_SHARED_GATE:
        return (ls_extent){experts.shared_intermediate > 0, hidden, false};
    case LS_SITE_EXPERT_GATE:
    case LS_SITE_EXPERT_UP:
        return (ls_extent){experts.intermediate, hidden, false};
    case LS_SITE_EXPERT_DOWN:
        return (ls_extent){experts.count ? hidden : 0, experts.intermediate, false};
    case LS_SITE_QUERY_NORM:
    case LS_SITE_KEY_NORM: {
        int32_t heads = site == LS_SITE_QUERY_NORM ? config->heads : config->kv_heads;
        return (ls_extent){config->head_norms * size * (architecture->gain_per_head ? heads : 1), 1,
                           false};
    }
    default:
        return (ls_extent){hidden, 1, architecture->all_biases};
    }
}

const char *ls_site_name(const ls_module_names *names, ls_site site, bool sparse)
{
    const ls_mlp_names *mlp = sparse ? &names->shared : &names->mlp;
    const char *const by_site[LS_SITE_COUNT] = {
        [LS_SITE_EMBEDDING] = names->embedding,
        [LS_SITE_POSITIONS] = names->positions,
        [LS_SITE_HEAD] = names->head,
        [LS_SITE_FINAL_NORM] = names->final_norm,
        [LS_SITE_QUERY] = names->query,
        [LS_SITE_KEY] = names->key,
        [LS_SITE_VALUE] = names->value,
        [LS_SITE_OUT] = names->out,
        [LS_SITE_GATE] = mlp->gate,
        [LS_SITE_UP] = mlp->up,
        [LS_SITE_DOWN] = mlp->down,
        [LS_SITE_ROUTER] = names->router,
        [LS_SITE_SHARED_GATE] = names->shared_gate,
        [LS_SITE_EXPERT_GATE] = names->expert.gate,
        [LS_SITE_EXPERT_UP] = names->expert.up,
        [LS_SITE_EXPERT_DOWN] = names->expert.down,
        [LS_SITE_ATTENTION_NORM] = names->attention_norm,
        [LS_SITE_ATTENTION_OUTPUT_NORM] = names->attention_output_norm,
        [LS_SITE_MLP_NORM] = names->mlp_norm,
        [LS_SITE_MLP_OUTPUT_NORM] = names->mlp_output_norm,
        [LS_SITE_QUERY_NORM] = names->query_norm,
        [LS_SITE_KEY_NORM] = names->key_norm,
    };
    return by_site[site];
}
