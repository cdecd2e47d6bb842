#include "rank/model/linear.h"

#include "kernels/scratch.h"

static ls_stack stack_of(const ls_linear_spec *spec)
{
    return (ls_stack){.segments = spec->segments, .count = spec->segment_count};
}

static ls_linear unlisted(const ls_linear_spec *spec)
{
    return (ls_linear){
        .site = spec->site, .epilogue = spec->epilogue, .columns = spec->segments[0].input_part};
}

static void list_bias(ls_linear *self, ls_linear_spec spec, ls_loader *loader)
{
    if (!spec.bias)
        return;
    /* A sum over ranks must hold the bias once, so the others only check its tensor. */
    if (spec.split != LS_SPLIT_OUTPUTS && spec.shard->rank > 0) {
        for (int i = 0; i < spec.segment_count; i++)
            spec.segments[i].output_part.count = 0;
    }
    ls_loader_list_vector(loader, "bias", spec.segments, spec.segment_count, &self->bias);
}

void ls_linear_list(ls_linear *self, const ls_linear_spec *spec, ls_loader *loader)
{
    *self = unlisted(spec);
    bool reordered = ls_loader_list_matrix(loader, stack_of(spec), &self->weight);
    if (reordered && spec->split != LS_SPLIT_OUTPUTS && spec->shard->rank_count > 1)
        self->gathered = spec->segments[0].inputs;
    self->activations = loader->source.activations;
    list_bias(self, *spec, loader);
}

void ls_linear_list_mlp(ls_linear *up, const ls_linear_spec *up_spec, ls_linear *down,
                        const ls_linear_spec *down_spec, ls_loader *loader)
{
    *up = unlisted(up_spec);
    *down = unlisted(down_spec);
    ls_loader_list_mlp(loader, stack_of(up_spec), stack_of(down_spec), &up->weight,
                       up_spec->bias ? &up->bias : NULL, &down->weight);
    list_bias(down, *down_spec, loader);
}

ls_linear ls_linear_tied(ls_weight embedding)
{
    return (ls_linear){.weight = embedding, .site = LS_SITE_HEAD, .epilogue = LS_EPILOGUE_FLOAT};
}

void ls_linear_precede(ls_linear *self, const ls_linear *next)
{
    self->next = &next->weight;
}

bool ls_linear_use_fp8(ls_linear *self, int32_t rows, bool normed)
{
    if (!ls_suits_rounding(&self->weight, self->epilogue))
        return false;
    normed &= self->weight.inputs <= LS_ROUNDING_NORM_WIDTH_MAX;
    self->rounding = normed ? LS_ROUNDING_DONE : LS_ROUNDING_DUE;
    self->rounding_rows = rows;
    return true;
}

static ls_rounding rounding_for(const ls_linear *self, int32_t rows)
{
    return rows >= self->rounding_rows ? self->rounding : LS_ROUNDING_NONE;
}

bool ls_linear_takes_rounded(const ls_linear *self, int32_t rows)
{
    return rounding_for(self, rows) == LS_ROUNDING_DONE;
}

/* Gathered inputs follow the product's own scratch. */
size_t ls_linear_scratch_size(const ls_linear *self, int32_t rows, ls_dtype activations)
{
    return ls_linear_scratch(&self->weight, self->epilogue, rows, activations) +
           ls_scratch_part(rows, self->gathered, ls_dtype_size(activations));
}

static ls_status gather_inputs(const ls_linear *self, ls_backend backend, ls_linear_args *args,
                               ls_error *err)
{
    ls_spread_args spread = {
        .in = args->in,
        .columns = self->columns,
        .rows = args->rows,
        .width = self->gathered,
        .out = (char *)args->scratch +
               ls_linear_scratch(&self->weight, self->epilogue, args->rows, self->activations)};
    args->in = spread.out;
    LS_TRY(backend.ops->spread(backend.context, &spread, err));
    return backend.ops->all_reduce(backend.context, spread.out, (size_t)spread.rows * spread.width,
                                   err);
}

static const void *bias_of(const ls_linear *self)
{
    return self->bias.outputs > 0 ? self->bias.data : NULL;
}

ls_status ls_linear_apply(const ls_linear *self, ls_backend backend, int32_t rows, const void *in,
                          void *scratch, void *out, ls_error *err)
{
    ls_linear_args args = {.weight = self->weight,
                           .bias = bias_of(self),
                           .epilogue = self->epilogue,
                           .rows = rows,
                           .in = in,
                           .scratch = scratch,
                           .out = out,
                           .rounding = rounding_for(self, rows),
                           .next = self->next};
    if (self->gathered > 0)
        LS_TRY(gather_inputs(self, backend, &args, err));
    return backend.ops->linear(backend.context, &args, err);
}

ls_status ls_linear_apply_amended(const ls_linear *self, ls_backend backend,
                                  ls_amend_args amendment, bool deterministic, void *scratch,
                                  ls_error *err)
{
    ls_linear plain = *self;
    if (plain.rounding == LS_ROUNDING_DONE)
        plain.rounding = LS_ROUNDING_DUE;
    const int32_t rows = amendment.rows;
    const bool amends = amendment.target.count > 0;
    const bool apart = amends && ls_epilogue_activates(self->epilogue);
    /* Only FP8 products do not round their sums before an activation. */
    amendment.spares = apart && deterministic && rounding_for(self, rows) != LS_ROUNDING_NONE;
    amendment.bias = bias_of(self);
    amendment.epilogue = self->epilogue;
    if (!apart || amendment.spares)
        LS_TRY(ls_linear_apply(&plain, backend, rows, amendment.in, scratch, amendment.out, err));
    plain.epilogue = LS_EPILOGUE_NONE;
    if (apart)
        LS_TRY(ls_linear_apply(&plain, backend, rows, amendment.in, scratch, amendment.sums, err));
    else
        amendment.sums = amendment.out;
    return amends ? backend.ops->adapters->amend(backend.context, &amendment, err) : LS_OK;
}
