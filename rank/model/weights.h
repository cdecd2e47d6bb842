/* rank/model/weights.h: the weights of a rank's shard, as an architecture's row describes them.
 * Whatever the architecture lacks, or another stage holds, is all zeros. */
#pragma once
#include "checkpoint/inventory.h"
#include "checkpoint/weights/extras.h"
#include "rank/model/sites.h"

typedef struct ls_norm_weights {
    ls_weight gain, bias;
    ls_site site;
} ls_norm_weights;

typedef struct ls_layer_weights {
    ls_norm_weights attention_norm, attention_output_norm, mlp_norm, mlp_output_norm;
    ls_weight query_gain, key_gain;
    ls_cache_scales cache_scales;
    ls_linear qkv, out;
    ls_linear up, down; /* Up includes the gate. In a sparse layer they are the shared expert. */
    ls_linear router, shared_gate;
    ls_weight experts_up, experts_down;
    size_t bytes;
} ls_layer_weights;

typedef struct ls_weights {
    ls_weight embedding; /* On the last stage too, if it is tied. */
    ls_weight positions; /* Has outputs on the first rank alone, since the ranks' rows are added. */
    ls_norm_weights final_norm;
    bool tied; /* Then head is unset. */
    ls_linear head;
    size_t embedding_bytes, head_bytes;
    ls_layer_weights layers[]; /* By their number in the model. */
} ls_weights;

/* Lists them in the order in which a step reads them, and refuses a tensor that is missing,
 * misshapen or left over, in any stage. Release *out with free(), after a failure too. */
ls_status ls_weights_list(const ls_config *config, const ls_inventory *inventory,
                          const ls_shard *shard, ls_loader *loader, ls_weights **out,
                          ls_error *err);

/* Has every projection that suits it multiply in FP8, and returns how many do. */
int ls_weights_use_fp8(ls_weights *self, const ls_config *config, int32_t rows);
