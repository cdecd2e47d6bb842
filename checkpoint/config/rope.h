/* checkpoint/config/rope.h: a config's rotary settings, in any of their spellings. */
#pragma once
#include "checkpoint/config/fields.h"
#include "common/rope.h"

/* positions is max_position_embeddings. Returns how many the scaling stretches that to.
 * A failure is left in config->err. */
double ls_rope_read(const ls_fields *config, int32_t head_size, int32_t positions, ls_rope *out);

/* For a model whose sliding layers have their own. rope_scaling is then for the others alone. */
void ls_rope_read_two(const ls_fields *config, int32_t head_size, int32_t positions,
                      ls_rope *global, ls_rope *local);
