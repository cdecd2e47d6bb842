/* rank/forecast.h: what start-up would make of a model on empty cards. Each has `card` bytes,
 * unless the setup lists them. */
#pragma once
#include "rank/memory_plan.h"

#define LS_REMEDIES_MAX 8

typedef struct ls_forecast {
    ls_error verdict;        /* What start-up would say; its status is LS_OK if the model fits. */
    ls_capacity capacity;    /* If it does not fit, with the blocks that there would be room for. */
    int32_t longest_context; /* That --max-model-len could be; 0 if there is none. */
    ls_memory_plan *plans;   /* One for each rank. Release them with free(). */
} ls_forecast;

/* One change that makes a model fit. */
typedef struct ls_remedy {
    char options[96]; /* As on the command line of `lockstep plan`. */
    int32_t longest_context;
} ls_remedy;

/* Without a max_model_len, the forecast is for the longest context that fits, provided that is a
 * useful one. Fails only on bad options or tensors, and then leaves nothing to release. */
ls_status ls_forecast_make(const ls_setup *setup, size_t card, ls_forecast *out, ls_error *err);

/* For a model that does not fit. Returns the count. More cards are worded as --ranks, over so many
 * replicas; or, if that is 0, as the --tensor-parallel-size that a job takes too. */
int ls_forecast_remedies(const ls_setup *setup, size_t card, int replicas,
                         ls_remedy out[LS_REMEDIES_MAX]);
