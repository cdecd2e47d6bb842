#include "cli/options.h"

#include <assert.h>
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/options/file.h"
#include "cli/options/speculation.h"
#include "cli/options/values.h"
#include "common/memory.h"

/* A value may begin with dashes, as long as it is not the next option. */
static bool is_value(const char *word)
{
    char name[LS_NAME_SIZE];
    ls_option_name_read(word, name);
    return strncmp(word, "--", 2) != 0 || !ls_option_name_find(name, &(ls_option_name){0});
}

/* The word after argv[*at], if the option takes it as a value. */
static const char *take_value(const ls_options *self, const ls_option_name *option, bool first,
                              int *at)
{
    const char *next = *at + 1 < self->argc ? self->argv[*at + 1] : NULL;
    bool optional = !first || (option->row && option->row->alone);
    if (!next || !(option->arity == LS_ARITY_NONE ? ls_word_truth(next) >= 0
                   : optional                     ? *next != '-'
                                                  : is_value(next)))
        return NULL;
    ++*at;
    return next;
}

/* Reads the option at argv[*at] with its values, and leaves *at on the last word used. */
static ls_status read_option(ls_settings *settings, int *at, ls_error *err)
{
    ls_options *self = settings->options;
    const char *word = self->argv[*at];
    bool level = strncmp(word, "-O", 2) == 0 && isdigit((uint8_t)word[2]); /* vLLM's -O3 */
    char name[LS_NAME_SIZE];
    const char *path = ls_option_name_read(level ? "-O" : word, name), *equals = strchr(path, '=');
    ls_option_name option;
    LS_TRY(ls_option_name_resolve(name, self->command, &option, err));
    if (strcmp(option.name, "help") == 0) {
        self->help = true;
        self->help_topic = equals && strcmp(equals, "=all") != 0 ? equals + 1 : NULL;
        return LS_OK;
    }

    const char *value = level    ? word + 2
                        : equals ? equals + 1
                                 : take_value(self, &option, true, at);
    if (!value)
        value = option.arity == LS_ARITY_NONE ? "true" : option.row ? option.row->alone : NULL;
    if (!value)
        return ls_fail(err, LS_ERR_OPTION, "--%s needs a value; write --%s %s", option.name,
                       option.name, option.row ? option.row->value : "VALUE");
    if (*path == '.') {
        path = ls_options_keep(self, ls_string_format("%.*s", (int)strcspn(path, "="), path));
        return ls_settings_add_field(settings, &option, path, value, err);
    }
    do {
        LS_TRY(ls_settings_add(settings, &option, value, 0, err));
    } while (option.arity == LS_ARITY_MANY && !equals &&
             (value = take_value(self, &option, false, at)));
    return LS_OK;
}

/* The word itself is not repeated: it may be part of a key. */
static ls_status refuse_stray(int at, ls_error *err)
{
    return ls_fail(err, LS_ERR_OPTION,
                   "argument %d belongs to no option; put quotes around a value with spaces, and "
                   "give a flag none but true or false",
                   at);
}

/* One word that follows no option is the model, wherever it stands. */
static ls_status read_words(ls_settings *settings, int first, ls_error *err)
{
    const ls_options *self = settings->options;
    ls_option_name model;
    ls_option_name_find("model", &model);
    int bare = 0;
    for (int at = first; at < self->argc && !self->help; at++) {
        if (*self->argv[at] == '-')
            LS_TRY(read_option(settings, &at, err));
        else if (bare || !ls_option_applies(model.row, self->command))
            return refuse_stray(at, err);
        else
            bare = at;
    }
    if (!bare || self->help)
        return LS_OK;
    if (!ls_settings_find(settings, "model"))
        return ls_settings_add(settings, &model, self->argv[bare], 0, err);
    if (bare == first)
        return ls_fail(err, LS_ERR_OPTION,
                       "the model is named both after the command and by --model; drop one");
    return refuse_stray(bare, err);
}

static ls_status read_settings(ls_settings *settings, int first, ls_error *err)
{
    ls_options *self = settings->options;
    LS_TRY(read_words(settings, first, err));
    if (self->help)
        return LS_OK;
    const ls_setting *file = ls_settings_find(settings, "config");
    if (file) {
        LS_TRY(ls_option_store(self, file->option.row, *file->values.items, err));
        LS_TRY(ls_option_file_read(settings, err));
    }
    LS_TRY(ls_settings_apply(settings, err));
    /* Requests were once logged by default, so older launch lines give only the length. */
    if (ls_options_given(self, "max-log-len") && !ls_options_given(self, "enable-log-requests"))
        self->enable_log_requests = true;
    return LS_OK;
}

static bool asks_for_help(const char *word)
{
    return ls_word_find("--help|-h|help", word) >= 0;
}

/* Leaves *at on the first word after the command. */
static ls_status read_command(ls_options *self, int *at, ls_error *err)
{
    if (self->argc < 2)
        return ls_fail(err, LS_ERR_OPTION, "no command given; see lockstep --help");
    const char *first = self->argv[1], *second = self->argc > 2 ? self->argv[2] : "";
    bool bench = strcmp(first, "bench") == 0;
    *at = bench ? 3 : 2;
    if (asks_for_help(bench ? second : first)) {
        self->help = true;
        return LS_OK;
    }

    char name[LS_NAME_SIZE];
    snprintf(name, sizeof name, "%s%s%s", first, bench ? " " : "", bench ? second : "");
    for (const ls_alias_row *row = ls_command_alias_table; row->alias; row++) {
        if (strcmp(name, row->alias) == 0)
            snprintf(name, sizeof name, "%s", row->name);
    }
    ls_suggestion best = {0};
    for (ls_command_id command = 0; command < LS_CMD_COUNT; command++) {
        if (strcmp(name, ls_command_table[command].name) == 0) {
            self->command = command;
            return LS_OK;
        }
        ls_suggestion_consider(&best, name, ls_command_table[command].name);
    }
    if (bench)
        return ls_fail(
            err, LS_ERR_OPTION,
            "bench needs a kind; write bench step, bench throughput or bench coordinator");
    if (*first == '-')
        return ls_fail(err, LS_ERR_OPTION,
                       "the command comes before options, as in lockstep serve --model NAME; see "
                       "lockstep --help");
    if (*best.name)
        return ls_fail(err, LS_ERR_OPTION, "unknown command \"%s\"; did you mean %s?", name,
                       best.name);
    return ls_fail(err, LS_ERR_OPTION, "unknown command \"%s\"; see lockstep --help", name);
}

static ls_status check_together(const ls_options *self, ls_error *err)
{
    static const char *const of_tokenizer[] = {"tokenizer", "tokenizer-revision", "chat-template"};
    for (const ls_option_row *row = ls_option_table; row->name; row++) {
        if (row->required >> self->command & 1 && !self->given[row - ls_option_table])
            return ls_fail(err, LS_ERR_OPTION, "%s needs --%s; add --%s %s",
                           ls_command_table[self->command].name, row->name, row->name, row->value);
    }
    for (size_t i = 0; self->skip_tokenizer_init && i < LS_COUNT(of_tokenizer); i++) {
        if (ls_options_given(self, of_tokenizer[i]))
            return ls_fail(err, LS_ERR_OPTION,
                           "--skip-tokenizer-init leaves no use for --%s; drop one of them",
                           of_tokenizer[i]);
    }
    return LS_OK;
}

static ls_status settle_adapters(ls_options *self, ls_error *err)
{
    static const char *const needing[] = {"lora-modules", "lora-folder", "lora-random"};
    static const char *const sizing[] = {"max-loras", "max-cpu-loras", "max-lora-rank",
                                         "lora-extra-vocab-size", "lora-saved-embeddings"};
    for (size_t i = 0; i < LS_COUNT(needing); i++) {
        if (!ls_options_given(self, needing[i]))
            continue;
        if (!self->enable_lora && ls_options_given(self, "enable-lora"))
            return ls_fail(err, LS_ERR_OPTION,
                           "--no-enable-lora leaves no use for --%s; drop one of them", needing[i]);
        self->enable_lora = true;
    }
    for (size_t i = 0; !self->enable_lora && i < LS_COUNT(sizing); i++) {
        if (ls_options_given(self, sizing[i]))
            ls_texts_add(&self->notes,
                         ls_options_keep(self, ls_string_format("--%s changes nothing here: there "
                                                                "is no --enable-lora",
                                                                sizing[i])));
    }
    self->lora.places = self->lora.places ? self->lora.places : self->lora.slots;
    return LS_OK;
}

static ls_status settle_swap_space(ls_options *self, ls_error *err)
{
    bool any = self->swap_space > 0 || self->kv_offloading_size > 0;
    if (self->preemption_mode == LS_PREEMPT_SWAP && !any) {
        if (ls_options_given(self, "swap-space"))
            return ls_fail(
                err, LS_ERR_OPTION,
                "--swap-space 0 leaves no room for --preemption-mode swap; drop one of them");
        self->swap_space = 4; /* vLLM's default. */
    }
    if (self->preemption_mode == LS_PREEMPT_RECOMPUTE && any && !self->enable_prefix_caching) {
        ls_texts_add(&self->notes, "the swap space changes nothing here: preempted sequences are "
                                   "recomputed, and there is no prefix cache");
        self->swap_space = self->kv_offloading_size = 0;
    }
    return LS_OK;
}

ls_status ls_options_parse(int argc, char **argv, ls_options *out, ls_error *err)
{
    *out = (ls_options){.command = LS_CMD_COUNT, .argc = argc, .argv = argv};
    for (const ls_option_row *row = ls_option_table; row->name; row++) {
        if (row->initial)
            LS_TRY(ls_option_store(out, row, row->initial, err));
    }
    int at;
    LS_TRY(read_command(out, &at, err));
    if (out->help)
        return LS_OK;
    ls_settings settings = {.options = out};
    ls_status status = read_settings(&settings, at, err);
    ls_settings_free(&settings);
    if (status != LS_OK || out->help)
        return status;
    LS_TRY(settle_adapters(out, err));
    LS_TRY(settle_swap_space(out, err));
    if (ls_options_given(out, "pp-microbatch-min-tokens") && out->pipeline_parallel_size <= 1)
        ls_texts_add(&out->notes, "--pp-microbatch-min-tokens changes nothing here: there is one "
                                  "pipeline stage");
    LS_TRY(ls_speculation_options_settle(out, err));
    return check_together(out, err);
}

static void free_list(ls_texts *texts)
{
    free(texts->items);
    *texts = (ls_texts){0};
}

void ls_options_free(ls_options *self)
{
    for (const ls_option_row *row = ls_option_table; row->name; row++) {
        if (row->kind == LS_OPTION_TEXTS)
            free_list((ls_texts *)((char *)self + row->offset));
    }
    for (int i = 0; i < self->kept.count; i++)
        free((char *)self->kept.items[i]);
    free_list(&self->kept);
    free_list(&self->notes);
    ls_buffer_free(&self->config_text);
}

bool ls_options_given(const ls_options *self, const char *name)
{
    const ls_option_row *row = ls_option_row_find(name);
    assert(row);
    return self->given[row - ls_option_table];
}

ls_grid ls_options_grid(const ls_options *self)
{
    return (ls_grid){LS_MAX(self->data_parallel_size, 1), LS_MAX(self->pipeline_parallel_size, 1),
                     self->tensor_parallel_size};
}

ls_limits ls_options_limits(const ls_options *self)
{
    static const ls_dtype cache_dtypes[] = {
        [LS_CACHE_FP8] = LS_E4M3, [LS_CACHE_FP8_E4M3] = LS_E4M3, [LS_CACHE_FP8_E5M2] = LS_E5M2};
    bool has_share = ls_options_given(self, "gpu-memory-utilization");
    return (ls_limits){.max_model_len = self->max_model_len,
                       .max_num_seqs = self->max_num_seqs,
                       .max_num_batched_tokens = self->max_num_batched_tokens,
                       .num_gpu_blocks_override = self->num_gpu_blocks_override,
                       .kv_cache_memory_bytes = self->kv_cache_memory_bytes,
                       .gpu_memory_utilization = has_share ? self->gpu_memory_utilization : 0,
                       .kv_cache_dtype = cache_dtypes[self->kv_cache_dtype],
                       .enforce_eager = self->enforce_eager,
                       .lora = self->enable_lora ? self->lora : (ls_lora_limits){0},
                       .enable_expert_parallel = self->enable_expert_parallel,
                       .disable_hybrid_kv_cache_manager = self->disable_hybrid_kv_cache_manager,
                       .swap_space = (size_t)(self->swap_space * 0x1p30),
                       .kv_offloading_size = (size_t)(self->kv_offloading_size * 0x1p30),
                       .draft_tokens = self->speculation.tokens,
                       .stages = self->pipeline_parallel_size,
                       .pipeline_layers = self->pipeline_layers,
                       .shard_memory = self->shard_memory};
}
