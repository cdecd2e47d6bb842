#include "rank/model/linear.h"

void ls_linear_list(ls_linear *self, const ls_linear_spec *spec, ls_loader *loader)
{
    *self = (ls_linear){.epilogue = spec->epilogue,
                        .reduces = spec->split == LS_SPLIT_INPUTS && spec->shard->rank_count > 1};
    ls_loader_list_matrix(loader, spec->format, spec->segments, spec->segment_count, &self->weight);
    if (!spec->bias)
        return;
    /* A sum over ranks must hold the bias once, so the others only check its tensor. */
    ls_linear_spec biases = *spec;
    if (self->reduces && spec->shard->rank > 0) {
        for (int i = 0; i < biases.segment_count; i++)
            biases.segments[i].output_part.count = 0;
    }
    ls_loader_list_vector(loader, "bias", biases.segments, biases.segment_count, &self->bias);
}

ls_linear ls_linear_tied(ls_weight embedding)
{
    return (ls_linear){.weight = embedding, .epilogue = LS_EPILOGUE_FLOAT};
}

ls_status ls_linear_apply(const ls_linear *self, ls_backend backend, int32_t rows, const void *in,
                          void *scratch, void *out, ls_error *err)
{
    ls_linear_args args = {.weight = self->weight,
                           .bias = self->bias.outputs > 0 ? self->bias.data : NULL,
                           .epilogue = self->epilogue,
                           .rows = rows,
                           .in = in,
                           .scratch = scratch,
                           .out = out};
    LS_TRY(backend.ops->linear(backend.context, &args, err));
    if (!self->reduces)
        return LS_OK;
    return backend.ops->all_reduce(backend.context, out, (size_t)rows * self->weight.outputs, err);
}
