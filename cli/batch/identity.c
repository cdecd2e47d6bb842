#include "cli/batch/identity.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "checkpoint/hub/hub.h"
#include "cli/job/adapters.h"
#include "cli/job/model_files.h"
#include "cli/option_table.h"
#include "coordinator/digests.h"

/* Options that may change from run to run, and are not written down. Any other may shape results,
 * so that a new one is compared unless it is listed here. */
// clang-format off
static const char *const free_options[] = {
    /* Judged by the files that they lead to, or kept elsewhere in the state. */
    "model", "revision", "tokenizer", "tokenizer-revision", "download-dir", "seed", "shard",
    "input-file", "output-file", "config", "rope-scaling", "rope-theta", "lora-modules",
    /* Speed and memory. */
    "device", "max-num-seqs", "max-num-batched-tokens", "max-queued-sequences",
    "gpu-memory-utilization", "kv-cache-memory-bytes", "num-gpu-blocks-override", "block-size",
    "enable-prefix-caching", "enable-chunked-prefill", "enforce-eager", "general-kernels",
    "swap-space", "kv-offloading-size", "preemption-mode", "disable-hybrid-kv-cache-manager",
    "enable-lora", "max-loras", "max-cpu-loras", "max-lora-rank", "lora-extra-vocab-size",
    "lora-saved-embeddings",
    "speculative-method", "speculative-model", "speculative-revision", "num-speculative-tokens",
    "speculative-model-quantization", "speculative-adaptive", "speculative-max-model-len",
    "speculative-disable-by-batch-size", "ngram-prompt-lookup-min", "ngram-prompt-lookup-max",
    /* Ranks. */
    "tensor-parallel-size", "pipeline-parallel-size", "data-parallel-size",
    "enable-expert-parallel", "threads", "share-gpu", "watchdog-timeout", "startup-timeout",
    "numa-bind", "pipeline-layers", "pp-microbatch-min-tokens", "shard-memory",
    "disable-custom-all-reduce",
    /* This run alone. */
    "retry-errors", "dry-run", "json", "help", "trust-remote-code",
    "log-level", "enable-log-requests", "max-log-len",
    /* Secrets. */
    "hf-token",
};
// clang-format on

static bool shapes_results(const ls_option_row *row)
{
    for (size_t i = 0; i < LS_COUNT(free_options); i++) {
        if (strcmp(row->name, free_options[i]) == 0)
            return false;
    }
    return row->commands >> LS_CMD_BATCH & 1;
}

/* JSON holds only UTF-8. */
static json_t *text_of(const char *text)
{
    json_t *value = json_string(text);
    return value ? value : ls_digest_of_text(text);
}

static json_t *word_of(const char *words, int place)
{
    for (; place > 0; place--)
        words = strchr(words, '|') + 1;
    return json_stringn(words, strcspn(words, "|"));
}

static json_t *list_of(const ls_numbers *numbers)
{
    json_t *list = json_array();
    for (int i = 0; i < numbers->count; i++)
        json_array_append_new(list, json_integer(numbers->items[i]));
    return list;
}

static json_t *value_of(const ls_options *options, const ls_option_row *row)
{
    const void *field = (const char *)options + row->offset;
    switch (row->kind) {
    case LS_OPTION_FLAG:
        return json_boolean(*(const bool *)field);
    case LS_OPTION_INTEGER:
    case LS_OPTION_LENGTH:
        return json_integer(*(const int *)field);
    case LS_OPTION_WIDE:
        return json_integer(*(const int64_t *)field);
    case LS_OPTION_REAL:
        return json_real(*(const double *)field);
    case LS_OPTION_NUMBERS:
        return list_of(field);
    case LS_OPTION_CHOICE:
        return word_of(row->value, *(const int *)field);
    case LS_OPTION_TEXT:
        return *(const char *const *)field ? text_of(*(const char *const *)field) : json_null();
    case LS_OPTION_TEXTS:
        break;
    }
    const ls_texts *texts = field;
    json_t *list = json_array();
    for (int i = 0; i < texts->count; i++)
        json_array_append_new(list, text_of(texts->items[i]));
    return list;
}

static ls_status add_setting(const ls_options *options, const ls_options *defaults,
                             const ls_option_row *row, json_t *settings, ls_error *err)
{
    json_t *value = value_of(options, row), *initial = value_of(defaults, row);
    ls_status status = LS_OK;
    struct stat info;
    if (value && !json_equal(value, initial)) {
        /* A file counts by what it holds, wherever it is. */
        if (json_is_string(value) && strstr(row->value, "FILE") &&
            stat(json_string_value(value), &info) == 0 && S_ISREG(info.st_mode))
            status = ls_digest_add_file(settings, row->name, json_string_value(value), err);
        else
            json_object_set(settings, row->name, value);
    }
    json_decref(value);
    json_decref(initial);
    return status;
}

ls_status ls_identify_settings(const ls_options *options, ls_batch_state *state, ls_error *err)
{
    state->name = text_of(options->model);
    state->settings = json_object();
    ls_options defaults;
    char *words[] = {"lockstep", "batch", "--help"};
    ls_status status = ls_options_parse(LS_COUNT(words), words, &defaults, err);
    for (const ls_option_row *row = ls_option_table; row->name && status == LS_OK; row++) {
        if (shapes_results(row))
            status = add_setting(options, &defaults, row, state->settings, err);
    }
    ls_options_free(&defaults);
    return status;
}

ls_status ls_locate_model(const ls_options *options, unsigned parts, char **model, char **tokenizer,
                          ls_error *err)
{
    *tokenizer = NULL;
    ls_hub_request request = {.model = options->model,
                              .revision = options->revision,
                              .download_dir = options->download_dir,
                              .parts = parts};
    LS_TRY(ls_hub_resolve(&request, model, err));
    return ls_model_files_tokenizer(&(ls_session){.options = options}, tokenizer, err);
}

static ls_status add_adapters(const ls_options *options, json_t *files, ls_error *err)
{
    ls_adapter_settings found;
    ls_status status = ls_adapter_settings_find(options, NULL, &found, err);
    for (int i = 0; status == LS_OK && i < found.module_count; i++)
        status = ls_digest_add_adapter(files, found.modules[i].name, found.modules[i].folder, err);
    ls_adapter_settings_free(&found);
    return status;
}

ls_status ls_identify_model(const ls_options *options, ls_batch_state *state, ls_error *err)
{
    bool with_weights = options->load_format != LS_LOAD_DUMMY;
    char *model, *tokenizer;
    ls_status status = ls_locate_model(options, LS_HUB_CONFIG | (with_weights ? LS_HUB_WEIGHTS : 0),
                                       &model, &tokenizer, err);
    if (status == LS_OK) {
        state->location = text_of(model);
        state->files = json_object();
        status = ls_digest_add_model(state->files, model, with_weights, tokenizer, err);
    }
    free(model);
    free(tokenizer);
    return status == LS_OK ? add_adapters(options, state->files, err) : status;
}
