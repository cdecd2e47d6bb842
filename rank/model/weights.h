/* rank/model/weights.h: the weights of a rank's shard, as an architecture's row describes them. */
#pragma once
#include "rank/model/linear.h"

/* Gains that the architecture lacks have no data. */
typedef struct ls_layer_weights {
    ls_weight attention_gain, query_gain, key_gain, mlp_gain;
    ls_linear qkv, out, gate_up, down;
} ls_layer_weights;

typedef struct ls_weights {
    ls_weight embedding, final_gain;
    bool tied; /* Then head is unset. */
    ls_linear head;
    ls_layer_weights layers[];
} ls_weights;

/* Lists them in the order in which a step reads them, and refuses a tensor that is missing,
 * misshapen or left over. Release *out with free(), after a failure too. progress may be NULL if
 * the loader has no tensors. */
ls_status ls_weights_list(const ls_config *config, const ls_shard *shard, ls_loader *loader,
                          ls_progress *progress, ls_weights **out, ls_error *err);
