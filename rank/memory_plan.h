/* rank/memory_plan.h: what a rank will take, worked out before any of it is taken.
 * Pure: no device and no files. Start-up and `lockstep plan` share it. */
#pragma once
#include "checkpoint/config.h"
#include "common/plan.h"

#define LS_CONTEXT_LONGEST (-1)

/* The options that size things, under vLLM's names. 0 is the default for each. */
typedef struct ls_limits {
    int32_t max_model_len; /* LS_CONTEXT_LONGEST: as much as fits. */
    int32_t max_num_seqs;
    int32_t max_num_batched_tokens;
    int32_t num_gpu_blocks_override;
    size_t kv_cache_memory_bytes;  /* On each rank; replaces the utilization, on the CPU too. */
    double gpu_memory_utilization; /* In (0, 1]; the default is 0.9. */
    bool enforce_eager;
} ls_limits;

/* The backend's type for --dtype, which is NULL, "auto" or any of vLLM's spellings. */
ls_status ls_dtype_choose(const char *option, const ls_config *config, bool on_gpu, ls_dtype *out,
                          ls_error *err);
