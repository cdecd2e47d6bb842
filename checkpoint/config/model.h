/* checkpoint/config/model.h: the fields of a config that say what a model computes. */
#pragma once
#include "checkpoint/config.h"
#include "checkpoint/config/fields.h"

/* Fills the sizes, features, positions and experts of *out, whose architecture is set. defaults
 * are that architecture's. A failure is left in config->err. */
void ls_model_read(const ls_fields *config, json_t *defaults, ls_config *out);
