#include "rank/forecast.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/memory.h"
#include "rank/division.h"
#include "rank/kv_pool.h"

#define USEFUL_CONTEXT 2048
#define RANKS_TRIED 64
#define GIB ((size_t)1 << 30)
#define CARD_GIB_MAX 4096

/* A setup, to be tried with any card and context. Listing weights takes a while, so each rank's
 * plan is made once, and only if the ranks before it fit. */
typedef struct trial {
    ls_setup setup;
    ls_memory_plan *plans;
    int planned;
} trial;

static trial trial_of(const ls_setup *setup)
{
    return (trial){.setup = *setup, .plans = LS_NEW(ls_memory_plan, setup->rank_count)};
}

static ls_status plan_up_to(trial *self, size_t card, const ls_capacity *capacity, int rank,
                            ls_error *err)
{
    if (self->planned == 0)
        LS_TRY(ls_divide(&self->setup, card, err));
    for (; self->planned <= rank; self->planned++)
        LS_TRY(ls_memory_plan_for(&self->setup, capacity, self->planned,
                                  &self->plans[self->planned], err));
    return LS_OK;
}

/* The steps of start-up, with predictions in place of measurements. */
static ls_status start_up(trial *self, size_t card, int32_t context, ls_capacity *out,
                          ls_error *err)
{
    ls_setup setup = self->setup;
    setup.limits.max_model_len = context;
    LS_TRY(ls_capacity_requested(&setup, out, err));
    ls_block_offer least = {
        .wanted = INT32_MAX, .possible = INT32_MAX, .host = INT32_MAX, .hidden_copies = INT32_MAX};
    for (int rank = 0; rank < setup.rank_count; rank++) {
        if (rank == self->planned && (least.wanted == 0 || least.possible == 0))
            break;
        LS_TRY(plan_up_to(self, card, out, rank, err));
        ls_memory_plan *plan = &self->plans[rank];
        ls_memory_plan_resize(&setup, out, plan);
        size_t own = setup.cards ? (size_t)setup.cards[rank] : card;
        size_t left = own - LS_MIN(own, plan->runtime);
        least = ls_blocks_least(least, ls_blocks_predicted(&setup, out, plan, own, left));
    }
    out->blocks = LS_MIN(least.wanted, least.possible);
    return ls_capacity_settle(&setup, least, out, err);
}

static bool fits(trial *self, size_t card, int32_t context)
{
    ls_capacity capacity;
    ls_error ignored;
    return start_up(self, card, context, &capacity, &ignored) == LS_OK;
}

/* By bisection, since slots take more as the context grows. */
static int32_t longest_context(trial *self, size_t card)
{
    int32_t good = 1, bad = self->setup.config->context_tokens + 1;
    while (bad - good > 1) {
        int32_t middle = good + (bad - good) / 2;
        *(fits(self, card, middle) ? &good : &bad) = middle;
    }
    return good > 1 ? good : 0;
}

/* The context that the model must fit with. */
static int32_t least_context(const ls_setup *setup)
{
    int32_t given = setup->limits.max_model_len;
    return given != 0 ? given : LS_MIN(setup->config->context_tokens, USEFUL_CONTEXT);
}

ls_status ls_forecast_make(const ls_setup *setup, size_t card, ls_forecast *out, ls_error *err)
{
    *out = (ls_forecast){0};
    LS_TRY(ls_capacity_requested(setup, &out->capacity, err));
    trial given = trial_of(setup);
    if (plan_up_to(&given, card, &out->capacity, setup->rank_count - 1, err) != LS_OK) {
        free(given.plans);
        return err->status;
    }
    out->plans = given.plans;
    out->longest_context = longest_context(&given, card);
    int32_t context = least_context(setup);
    if (setup->limits.max_model_len == 0)
        context = LS_MAX(context, out->longest_context);
    start_up(&given, card, context, &out->capacity, &out->verdict);
    return LS_OK;
}

typedef struct remedy_list {
    int32_t context;
    ls_remedy *items;
    int count;
} remedy_list;

/* Adds the change if it helps. */
LS_PRINTF(4, 5)
static bool consider(remedy_list *list, const ls_setup *changed, size_t card, const char *format,
                     ...)
{
    trial attempt = trial_of(changed);
    bool helps = fits(&attempt, card, list->context);
    if (helps) {
        ls_remedy *remedy = &list->items[list->count++];
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(remedy->options, sizeof remedy->options, format, arguments);
        va_end(arguments);
        remedy->longest_context = longest_context(&attempt, card);
    }
    free(attempt.plans);
    return helps;
}

static void consider_more_cards(remedy_list *list, ls_setup changed, size_t card, int replicas)
{
    /* Nobody knows what size another card would have. */
    if (changed.cards || changed.limits.shard_memory.count > 1)
        return;
    int stages = LS_MAX(changed.limits.stages, 1);
    while ((changed.rank_count += stages) <= RANKS_TRIED) {
        if (replicas > 0
                ? consider(list, &changed, card, "--ranks %d", replicas * changed.rank_count)
                : consider(list, &changed, card, "--tensor-parallel-size %d",
                           changed.rank_count / stages))
            return;
    }
}

static void consider_rounding(remedy_list *list, ls_setup changed, size_t card, int bits)
{
    ls_config rounded = *changed.config;
    ls_quantization_options options = {.load_in_4bit = bits == 4, .load_in_8bit = bits == 8};
    ls_error ignored;
    if (rounded.quantization.format ||
        ls_quantization_apply(&rounded.quantization, options, &ignored) != LS_OK)
        return;
    changed.config = &rounded;
    consider(list, &changed, card, "--load-in-%dbit", bits);
}

static void consider_larger_cards(remedy_list *list, ls_setup changed, size_t card)
{
    size_t bad = changed.cards ? 0 : card / GIB, good = CARD_GIB_MAX;
    changed.cards = NULL;
    trial attempt = trial_of(&changed);
    while (bad + 1 < good) {
        size_t middle = (bad + good) / 2;
        /* The stages' layers depend on the cards. */
        attempt.planned = changed.limits.stages > 1 ? 0 : attempt.planned;
        *(fits(&attempt, middle * GIB, list->context) ? &good : &bad) = middle;
    }
    free(attempt.plans);
    consider(list, &changed, good * GIB, "--gpu-memory %zuG", good);
}

static void consider_fuller_cards(remedy_list *list, ls_setup changed, size_t card)
{
    /* Beyond this, whatever the plan does not count would not fit. */
    for (int percent = 90; percent <= 97; percent++) {
        changed.limits.gpu_memory_utilization = percent / 100.0;
        if (consider(list, &changed, card, "--gpu-memory-utilization 0.%d", percent))
            return;
    }
}

static void consider_smaller_steps(remedy_list *list, ls_setup changed, size_t card)
{
    changed.limits.max_num_seqs = 16;
    changed.limits.max_num_batched_tokens = 1024;
    consider(list, &changed, card, "--max-num-seqs %d --max-num-batched-tokens %d",
             changed.limits.max_num_seqs, changed.limits.max_num_batched_tokens);
}

static void consider_narrower_cache(remedy_list *list, ls_setup changed, size_t card)
{
    changed.limits.kv_cache_dtype = LS_E4M3;
    consider(list, &changed, card, "--kv-cache-dtype fp8");
}

int ls_forecast_remedies(const ls_setup *setup, size_t card, int replicas,
                         ls_remedy out[LS_REMEDIES_MAX])
{
    trial given = trial_of(setup);
    remedy_list list = {.context = longest_context(&given, card), .items = out};
    if (list.context > 0)
        consider(&list, setup, card, "--max-model-len %d", list.context);
    list.context = least_context(setup);
    consider_more_cards(&list, *setup, card, replicas);
    consider_larger_cards(&list, *setup, card);
    consider_fuller_cards(&list, *setup, card);
    consider_smaller_steps(&list, *setup, card);
    consider_narrower_cache(&list, *setup, card);
    consider_rounding(&list, *setup, card, 8);
    consider_rounding(&list, *setup, card, 4);
    free(given.plans);
    return list.count;
}
