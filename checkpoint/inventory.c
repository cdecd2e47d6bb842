#include "checkpoint/inventory.h"

#include <fnmatch.h>
#include <stdio.h>

#include "checkpoint/weights/extras.h"

static bool holds(const ls_weight_source *source, const char *layers, int layer, const char *module)
{
    ls_segment segment = {0};
    if (layers)
        snprintf(segment.module, sizeof segment.module, "%s.%d.%s", layers, layer, module);
    else
        snprintf(segment.module, sizeof segment.module, "%s", module);
    char *expert = strchr(segment.module, '*');
    if (expert)
        *expert = '0';
    return ls_module_is_stored(source, &segment);
}

/* Counts rather than demands, so that a tensor that is missing is later named as its fellows are.
 */
static int count_held(const ls_config *config, const ls_weight_source *source,
                      const ls_module_names *names)
{
    int count = holds(source, NULL, 0, names->final_norm);
    for (int layer = 0; layer < config->layers; layer++) {
        const ls_mlp_names *mlp = config->sparse[layer] ? &names->expert : &names->mlp;
        count += holds(source, names->layers, layer, names->query) +
                 holds(source, names->layers, layer, mlp->up);
    }
    return count;
}

static const ls_module_names *choose_names(const ls_config *config, const ls_weight_source *source)
{
    const ls_architecture *architecture = config->architecture;
    const ls_module_names *best = architecture->names;
    for (size_t i = 0; i < LS_COUNT(architecture->other_names); i++) {
        const ls_module_names *other = architecture->other_names[i];
        if (other && count_held(config, source, other) > count_held(config, source, best))
            best = other;
    }
    return best;
}

static ls_status claim_matching(ls_tensors *tensors, const char *pattern, ls_error *err)
{
    const ls_tensor_list *list = ls_tensors_list(tensors);
    for (size_t i = 0; pattern && i < list->count; i++) {
        const ls_tensor *tensor = &list->items[i];
        if (fnmatch(pattern, tensor->name, 0) == 0)
            LS_TRY(ls_tensors_claim(tensors, tensor->name, NULL, LS_ANY_SHAPE, &tensor, err));
    }
    return LS_OK;
}

static ls_status settle_tying(const ls_config *config, const ls_weight_source *source,
                              ls_progress *progress, ls_inventory *self, ls_error *err)
{
    ls_segment embedding = {
        .outputs = config->vocabulary, .inputs = config->hidden, .role = LS_ROLE_EMBEDDING};
    ls_segment head = {
        .outputs = embedding.outputs, .inputs = embedding.inputs, .role = LS_ROLE_HEAD};
    snprintf(embedding.module, sizeof embedding.module, "%s", self->names.embedding);
    snprintf(head.module, sizeof head.module, "%s", self->names.head);
    LS_TRY(ls_settle_tying(source, &embedding, &head, progress, &self->tied, err));
    if (strcmp(embedding.module, head.module) == 0)
        self->names.embedding = self->names.head;
    return LS_OK;
}

ls_status ls_inventory_take(const ls_config *config, ls_tensors *tensors, ls_progress *progress,
                            ls_inventory *out, ls_error *err)
{
    const ls_architecture *architecture = config->architecture;
    const ls_weight_source source = {
        .tensors = tensors, .quantization = config->quantization, .announced = config->dtype};
    if (tensors && config->experts.count > 0)
        LS_TRY(ls_tensors_unstack(tensors, "*.experts.*_proj", config->experts.count, err));
    for (size_t i = 0; tensors && i < LS_COUNT(architecture->ignored); i++)
        LS_TRY(claim_matching(tensors, architecture->ignored[i], err));
    *out = (ls_inventory){tensors, *choose_names(config, &source), config->tied};
    return settle_tying(config, &source, progress, out, err);
}
