/* kernels/scratch.h: the scratch that operations need, the same for every backend, and known
 * without a device. A size is enough for any smaller count of rows too. Only the shapes and the
 * presence of maps are read, so a map may be any pointer that is not NULL. */
#pragma once
#include "kernels/products.h"

/* From this many rows on, a packed weight may be expanded for a dense product, if that takes no
 * more than so many bytes. */
#define LS_EXPAND_ROWS 257
#define LS_EXPAND_BYTES ((size_t)1 << 30)

/* Rounded up, so that the next part is aligned. */
LS_PORTABLE size_t ls_scratch_part(size_t rows, size_t width, size_t element_size)
{
    return LS_ROUND_UP(rows * width * element_size, 256);
}

/* The most inputs that a matrix of these stacks stores. */
LS_PORTABLE int32_t ls_stored_inputs(const ls_weight *weight, int stacks)
{
    int32_t most = 0;
    for (int i = 0; i < stacks * weight->stack_size; i++)
        most = LS_MAX(most, weight->matrices[i].inputs);
    return most;
}

/* Whether the activations must first be copied into the order, or the alignment, of storage. */
LS_PORTABLE bool ls_needs_ordering(const ls_weight *weight, int stacks)
{
    bool needs = weight->inputs % LS_UNIT_INPUTS != 0;
    for (int i = 0; i < stacks * weight->stack_size; i++)
        needs |= weight->matrices[i].map || weight->matrices[i].inputs != weight->inputs;
    return needs;
}

/* Room for the outputs before a gate, and for an ordered copy of the inputs for each matrix. */
LS_PORTABLE size_t ls_product_scratch(const ls_weight *weight, int stacks, ls_epilogue epilogue,
                                      size_t rows, size_t element_size)
{
    size_t size =
        ls_epilogue_gates(epilogue) ? ls_scratch_part(rows, weight->outputs, element_size) : 0;
    if (weight->layout == LS_LAYOUT_STACKED && ls_needs_ordering(weight, stacks))
        size +=
            weight->stack_size *
            ls_scratch_part(rows, LS_ROUND_UP(ls_stored_inputs(weight, stacks), 8), element_size);
    else if (weight->layout == LS_LAYOUT_STACKED && element_size == sizeof(float))
        size += ls_scratch_part(rows, weight->inputs, 3); /* The CPU's rounded copy. */
    return size;
}

/* 0 if the weight is not to be expanded. */
LS_PORTABLE size_t ls_expansion_scratch(const ls_weight *weight, int32_t rows, ls_dtype activations)
{
    if (weight->layout != LS_LAYOUT_STACKED || rows < LS_EXPAND_ROWS || activations == LS_F32)
        return 0;
    size_t size = ls_scratch_part(weight->outputs, ls_stored_inputs(weight, 1), 2);
    return size <= LS_EXPAND_BYTES ? size : 0;
}

/* From this many rows on, FP8 products are the faster. */
#define LS_ROUNDING_ROWS 129

/* Whether the weight is E4M3 with one scale for each output, in sizes that FP8 products take. */
LS_PORTABLE bool ls_suits_rounding(const ls_weight *weight, ls_epilogue epilogue)
{
    bool suits = weight->layout == LS_LAYOUT_STACKED && !ls_needs_ordering(weight, 1) &&
                 (epilogue == LS_EPILOGUE_NONE || ls_epilogue_gates(epilogue));
    for (int i = 0; suits && i < weight->stack_size; i++) {
        const ls_matrix *it = &weight->matrices[i];
        suits = it->coding == LS_CODING_E4M3 && it->scaling == LS_SCALING_PLAIN &&
                it->run_count == 1 && it->runs[0].group >= it->inputs && it->outputs > 0 &&
                it->outputs % 8 == 0;
    }
    return suits;
}

/* Of a rounded row with its scale. */
LS_PORTABLE int32_t ls_rounded_pitch(int32_t inputs)
{
    return LS_ROUND_UP(inputs + 4, 128);
}

LS_PORTABLE size_t ls_linear_scratch(const ls_weight *weight, ls_epilogue epilogue, int32_t rows,
                                     ls_dtype activations)
{
    size_t exact = ls_product_scratch(weight, 1, epilogue, rows, ls_dtype_size(activations)) +
                   ls_expansion_scratch(weight, rows, activations);
    size_t rounded = ls_scratch_part(rows, ls_rounded_pitch(weight->inputs), 1);
    return ls_suits_rounding(weight, epilogue) ? LS_MAX(exact, rounded) : exact;
}

/* Room for the routing; for each row and choice, the results of up and of down; and for either
 * product's own scratch. Reads no pointer but the weights' matrices. */
LS_PORTABLE size_t ls_experts_scratch(const ls_experts_args *args, ls_dtype activations)
{
    size_t pairs = (size_t)args->rows * args->chosen, size = ls_dtype_size(activations);
    size_t up = ls_product_scratch(&args->up, args->held.count, args->epilogue, pairs, size);
    size_t down = ls_product_scratch(&args->down, args->held.count, LS_EPILOGUE_NONE, pairs, size);
    return ls_scratch_part(pairs + args->expert_count + 64, 32, 1) +
           ls_scratch_part(pairs, args->up.outputs / 2, size) +
           ls_scratch_part(pairs, args->down.outputs, size) + LS_MAX(up, down);
}
