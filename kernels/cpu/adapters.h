/* kernels/cpu/adapters.h: what the CPU's files behind kernels/adapters.h share. */
#pragma once
#include "kernels/adapters.h"
#include "kernels/cpu/cpu.h"

/* Whose each row of one kind is. */
typedef struct ls_cpu_assigned {
    ls_adapter_tile *tiles;
    const char **images; /* By row. */
    int32_t tile_count;
} ls_cpu_assigned;

/* One allocation, with its arrays. */
struct ls_cpu_adapters {
    ls_cpu_assigned rows[LS_ROW_KINDS];
};

/* For each row of a product of experts: the step's row that it is for, and its expert. */
typedef struct ls_cpu_pairs {
    const int32_t *rows, *experts;
    bool share_inputs; /* The inputs are by the step's rows. */
} ls_cpu_pairs;

/* pairs is NULL for any other product. */
void ls_cpu_amend(ls_cpu *self, const ls_amend_args *args, const ls_cpu_pairs *pairs);

ls_status ls_cpu_adapted_experts(void *context, const ls_experts_args *args,
                                 const ls_expert_targets *targets, ls_error *err);

extern const ls_adapter_ops ls_cpu_adapter_ops;
