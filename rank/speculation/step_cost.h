/* rank/speculation/step_cost.h: what a model's sizes say of the time of its steps. */
#pragma once
#include "common/step_cost.h"
#include "rank/model/transformer.h"

/* Of all its layers, from the weights that are listed for one rank. */
ls_step_cost ls_step_cost_of(const ls_transformer *model, bool on_gpu);
