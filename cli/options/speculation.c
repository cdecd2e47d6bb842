#include "cli/options/speculation.h"

#include <string.h>

#include "cli/options/values.h"
#include "common/words.h"

#define TOKENS_DEFAULT 5
#define LOOKUP_MAX_DEFAULT 8

static const char *const of_lookup[] = {"ngram-prompt-lookup-min", "ngram-prompt-lookup-max", NULL};
static const char *const of_model[] = {"speculative-revision", "speculative-model-quantization",
                                       NULL};
static const char *const of_both[] = {
    "speculative-max-model-len", "speculative-disable-by-batch-size", "speculative-adaptive", NULL};

static ls_status refuse_any(const ls_options *options, const char *const *names, const char *needed,
                            ls_error *err)
{
    for (; *names; names++) {
        if (ls_options_given(options, *names))
            return ls_fail(err, LS_ERR_OPTION, "--%s is of no use without %s; add that, or drop it",
                           *names, needed);
    }
    return LS_OK;
}

static ls_status choose_method(ls_options *options, ls_error *err)
{
    ls_speculation_options *it = &options->speculation;
    const bool named_lookup = it->model && ls_word_find("[ngram]|ngram", it->model) >= 0;
    const int implied = named_lookup ? LS_METHOD_LOOKUP : LS_METHOD_MODEL;
    if (it->model && it->method != LS_METHOD_AUTO && it->method != implied)
        return ls_fail(err, LS_ERR_OPTION,
                       "--speculative-method %s does not go with the draft model %.200s; drop one",
                       it->method == LS_METHOD_LOOKUP ? "ngram" : "draft_model", it->model);
    if (!it->model && it->method == LS_METHOD_MODEL)
        return ls_fail(err, LS_ERR_OPTION,
                       "--speculative-method draft_model needs a model; add --speculative-model");
    it->method = it->model ? implied : it->method;
    it->model = named_lookup ? NULL : it->model;
    if (options->command != LS_CMD_BENCH_STEP || strcmp(options->phase, "verify") != 0)
        return LS_OK;
    if (it->method != LS_METHOD_AUTO)
        return ls_fail(err, LS_ERR_OPTION,
                       "--phase verify makes up its drafts; give only --num-speculative-tokens, or "
                       "time real drafts with --phase decode");
    it->method = LS_METHOD_BLIND;
    it->adaptive = false;
    return LS_OK;
}

static ls_status bound_lookup(ls_speculation_options *it, ls_error *err)
{
    it->lookup_min = LS_MAX(it->lookup_min, 1);
    it->lookup_max = it->lookup_max ?: LS_MAX(LOOKUP_MAX_DEFAULT, it->lookup_min);
    if (it->lookup_min > it->lookup_max)
        return ls_fail(err, LS_ERR_OPTION,
                       "--ngram-prompt-lookup-min %d is more than --ngram-prompt-lookup-max %d; "
                       "lower it",
                       it->lookup_min, it->lookup_max);
    return LS_OK;
}

ls_status ls_speculation_options_settle(ls_options *options, ls_error *err)
{
    static const char any[] = "--speculative-method ngram or a --speculative-model";
    ls_speculation_options *it = &options->speculation;
    LS_TRY(choose_method(options, err));
    if (it->method != LS_METHOD_LOOKUP)
        LS_TRY(refuse_any(options, of_lookup, "--speculative-method ngram", err));
    if (it->method != LS_METHOD_MODEL)
        LS_TRY(refuse_any(options, of_model, "a --speculative-model", err));
    if (it->method == LS_METHOD_AUTO && it->tokens > 0)
        return refuse_any(options, (const char *[]){"num-speculative-tokens", NULL}, any, err);
    if (it->method == LS_METHOD_AUTO)
        LS_TRY(refuse_any(options, of_both, any, err));

    if (it->tokens == 0 && ls_options_given(options, "num-speculative-tokens")) {
        *it = (ls_speculation_options){0};
        ls_texts_add(&options->notes, "--num-speculative-tokens 0 changes nothing here: no tokens "
                                      "are drafted");
    } else if (it->method != LS_METHOD_AUTO) {
        it->tokens = it->tokens ?: TOKENS_DEFAULT;
    }
    return bound_lookup(it, err);
}

ls_options ls_options_for_draft(const ls_options *options)
{
    ls_options draft = *options;
    draft.model = options->speculation.model;
    draft.revision = options->speculation.revision;
    draft.quantization = (ls_quantization_options){.name = options->speculation.quantization};
    draft.hf_overrides = NULL;
    draft.load_format = options->load_format == LS_LOAD_DUMMY ? LS_LOAD_DUMMY : LS_LOAD_AUTO;
    return draft;
}
