/* kernels/cuda/operations.cuh: the entries of the table in kernels/backend.h, by file. */
#pragma once
#include "kernels/cuda/device.cuh"
#include "kernels/cuda/linear/products.cuh"

namespace ls
{

/* memory.cu */
ls_status allocate(void *context, size_t size, void **out, ls_error *err);
void release(void *context, void *memory);
ls_status allocate_staging(void *context, size_t size, void **out, ls_error *err);
void release_staging(void *context, void *memory);
ls_status upload(void *context, void *to, const void *from, size_t size, ls_error *err);
ls_status download(void *context, void *to, const void *from, size_t size, ls_error *err);
ls_status fill_random(void *context, void *to, ls_dtype dtype, size_t count, uint64_t seed,
                      float mean, float deviation, ls_error *err);

/* step.cu */
ls_status steps_configure(device &self, ls_error *err);
void steps_close(device &self);
ls_status begin(void *context, const ls_plan *plan, ls_error *err);
/* Copies them to where kernels can read them until the step ends. */
ls_masks mail_masks(device &self, const ls_masks &masks);
ls_status finish(void *context, ls_error *err);
ls_status collect(void *context, ls_result *out, bool *ready, ls_error *err);

/* graphs.cu */
ls_status record_begin(void *context, ls_error *err);
ls_status record_end(void *context, ls_error *err);
ls_status replay(void *context, ls_error *err);
void graphs_close(device &self);

/* swap.cu */
ls_status swap(void *context, const ls_swap_args *args, ls_error *err);
void swap_close(device &self);

/* drafts.cu */
ls_status accept(void *context, ls_error *err);
/* Copies the drafts that follow the slots' ends, to host memory. */
ls_status report_proposals(device &self, int32_t *proposals, ls_error *err);

/* rows.cu */
ls_status embed(void *context, const ls_embed_args *args, ls_error *err);
ls_status pick(void *context, const ls_pick_args *args, ls_error *err);
ls_status spread(void *context, const ls_spread_args *args, ls_error *err);
ls_status temper(void *context, const ls_temper_args *args, ls_error *err);

/* norm.cu */
ls_status norm(void *context, const ls_norm_args *args, ls_error *err);

/* adapters/ */
extern const ls_adapter_ops adapter_ops;
void adapters_close(device &self);

/* attention/ */
ls_status attention_configure(device &self, ls_error *err);
ls_status attention(void *context, const ls_attention_args *args, ls_error *err);
/* A step has at most this many decode parts more than its short rows have tokens, which are
 * `rows` with any padding. It grows with them. */
int decode_extra_parts(const device &self, int rows);

/* sample.cu */
ls_status sample(void *context, float *logits, int32_t outputs, ls_error *err);
/* The step's unmasked_outputs. */
ls_status sample_unmasked(device &self, float *logits, ls_error *err);
ls_status sample_masked(void *context, float *logits, const ls_masks *masks, ls_error *err);

/* collectives.cu */
ls_status connect(void *context, ls_error *err);
ls_status all_reduce(void *context, void *values, size_t count, ls_error *err);
ls_status gather(void *context, const ls_gather_args *args, ls_error *err);
/* Reports an error that NCCL met on its own. */
ls_status collectives_check(device &self, ls_error *err);
void collectives_close(device &self);
/* Collective. `count` of the table's ranks join, each as `rank`; the others give -1. */
ls_status nccl_join(device &self, const ls_collectives &host, int count, int rank, ncclComm **out,
                    ls_error *err);
/* Once the work ahead is done, adds one to the count and copies it to the watchdog's page. */
ls_status count_on_device(device &self, uint64_t *count, uint64_t *reported, ls_error *err);

/* stages.cu */
ls_status stages_connect(device &self, ls_error *err);
ls_status stages_configure(device &self, ls_error *err);
ls_status send(void *context, const void *values, size_t count, ls_error *err);
ls_status receive(void *context, void *values, size_t count, ls_error *err);
ls_status hand_back(void *context, int32_t outputs, ls_error *err);
ls_status take_back(void *context, int32_t outputs, ls_error *err);
ls_status stages_check(device &self, ls_error *err);
void stages_close(device &self);

} // namespace ls
