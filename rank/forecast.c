#include "rank/forecast.h"

#include <stdarg.h>
#include <stdio.h>

#define USEFUL_CONTEXT 2048
#define RANKS_TRIED 64
#define GIB ((size_t)1 << 30)
#define CARD_GIB_MAX 4096

/* The steps of start-up, with predictions in place of measurements. */
static ls_status start_up(ls_setup setup, size_t card, int32_t context, ls_capacity *out,
                          ls_error *err)
{
    setup.limits.max_model_len = context;
    LS_TRY(ls_capacity_requested(&setup, out, err));
    size_t runtime = ls_memory_plan_for(&setup, out, 0).runtime;
    ls_block_offer offer = ls_blocks_predicted(&setup, out, card, card - LS_MIN(card, runtime));
    out->blocks = LS_MIN(offer.wanted, offer.possible);
    return ls_capacity_settle(&setup, offer, out, err);
}

static bool fits(const ls_setup *setup, size_t card, int32_t context)
{
    ls_capacity capacity;
    ls_error ignored;
    return start_up(*setup, card, context, &capacity, &ignored) == LS_OK;
}

/* By bisection, since slots take more as the context grows. */
static int32_t longest_context(const ls_setup *setup, size_t card)
{
    int32_t good = 1, bad = setup->config->context_tokens + 1;
    while (bad - good > 1) {
        int32_t middle = good + (bad - good) / 2;
        *(fits(setup, card, middle) ? &good : &bad) = middle;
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
    out->longest_context = longest_context(setup, card);
    int32_t context = least_context(setup);
    if (setup->limits.max_model_len == 0)
        context = LS_MAX(context, out->longest_context);
    start_up(*setup, card, context, &out->capacity, &out->verdict);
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
    if (!fits(changed, card, list->context))
        return false;
    ls_remedy *remedy = &list->items[list->count++];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(remedy->options, sizeof remedy->options, format, arguments);
    va_end(arguments);
    remedy->longest_context = longest_context(changed, card);
    return true;
}

static void consider_more_cards(remedy_list *list, ls_setup changed, size_t card)
{
    while (++changed.rank_count <= RANKS_TRIED) {
        if (consider(list, &changed, card, "--ranks %d", changed.rank_count))
            return;
    }
}

static void consider_larger_cards(remedy_list *list, const ls_setup *setup, size_t card)
{
    size_t bad = card / GIB, good = CARD_GIB_MAX;
    while (bad + 1 < good) {
        size_t middle = (bad + good) / 2;
        *(fits(setup, middle * GIB, list->context) ? &good : &bad) = middle;
    }
    consider(list, setup, good * GIB, "--gpu-memory %zuG", good);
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

int ls_forecast_remedies(const ls_setup *setup, size_t card, ls_remedy out[LS_REMEDIES_MAX])
{
    remedy_list list = {.context = longest_context(setup, card), .items = out};
    if (list.context > 0)
        consider(&list, setup, card, "--max-model-len %d", list.context);
    list.context = least_context(setup);
    consider_more_cards(&list, *setup, card);
    consider_larger_cards(&list, setup, card);
    consider_fuller_cards(&list, *setup, card);
    consider_smaller_steps(&list, *setup, card);
    return list.count;
}
