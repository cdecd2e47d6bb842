#include "cli/options.h"

#include <assert.h>
#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/option_table.h"
#include "common/memory.h"

#define NAME_SIZE 64 /* Longer than any name, so that a word cut to fit matches none. */

/* The place of the word in a list joined by '|', or -1. */
static int find_word(const char *list, const char *word)
{
    for (int place = 0;; place++) {
        size_t size = strcspn(list, "|");
        if (size == strlen(word) && strncasecmp(list, word, size) == 0)
            return place;
        if (!list[size])
            return -1;
        list += size + 1;
    }
}

/* Edits that turn a into b, where swapping two neighbours is one. Both are below NAME_SIZE. */
static int distance(const char *a, const char *b)
{
    int a_size = (int)strlen(a), b_size = (int)strlen(b);
    int edits[NAME_SIZE][NAME_SIZE] = {0};
    for (int i = 0; i <= a_size; i++) {
        for (int j = 0; j <= b_size; j++) {
            int least = i + j;
            if (i > 0 && j > 0)
                least = LS_MIN(edits[i - 1][j - 1] + (tolower((uint8_t)a[i - 1]) != b[j - 1]),
                               LS_MIN(edits[i - 1][j], edits[i][j - 1]) + 1);
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                least = LS_MIN(least, edits[i - 2][j - 2] + 1);
            edits[i][j] = least;
        }
    }
    return edits[a_size][b_size];
}

typedef struct suggestion {
    const char *name;
    int cost;
} suggestion;

/* Keeps the name if it is a few slips from what was typed, or begins with it, and is the best. */
static void consider(suggestion *best, const char *typed, const char *name)
{
    int size = (int)strlen(typed), cost = distance(typed, name);
    bool near = cost <= LS_MAX(1, size / 3) || (size >= 3 && strncmp(name, typed, size) == 0);
    if (near && (!best->name || cost < best->cost))
        *best = (suggestion){name, cost};
}

static bool applies(const ls_option_row *row, ls_command_id command)
{
    return row->commands >> command & 1;
}

static const ls_option_row *find_option(const char *name)
{
    for (const ls_option_row *row = ls_option_table; row->name; row++) {
        if (strcmp(name, row->name) == 0 || (row->letters && strcmp(name, row->letters) == 0))
            return row;
    }
    return NULL;
}

/* What a suffix multiplies by, or 0. As in vLLM, 1k is 1000 and 1K is 1024. */
static double scale_of(const char *suffix)
{
    static const char letters[] = "kmgt";
    if (!*suffix)
        return 1;
    const char *letter = strchr(letters, tolower((uint8_t)*suffix));
    const char *rest = suffix + 1;
    if (!letter || (*rest && find_word("B|i|iB", rest) < 0))
        return 0;
    bool binary = *rest ? tolower((uint8_t)*rest) == 'i' : isupper((uint8_t)*suffix);
    return pow(binary ? 1024 : 1000, (double)(letter - letters + 1));
}

static ls_status check_range(const ls_option_row *row, const char *text, double value,
                             ls_error *err)
{
    if (value >= row->least && value <= row->most)
        return LS_OK;
    if (row->least == row->most)
        return ls_fail(err, LS_ERR_OPTION, "--%s %s is not supported; give %.0f or leave it out",
                       row->name, text, row->least);
    return ls_fail(err, LS_ERR_OPTION, "--%s %s is out of range; give a value from %.16g to %.16g",
                   row->name, text, row->least, row->most);
}

static ls_status read_real(const ls_option_row *row, const char *text, double *out, ls_error *err)
{
    char *end;
    *out = strtod(text, &end);
    if (end == text || *end)
        return ls_fail(err, LS_ERR_OPTION, "--%s takes a number, not \"%s\"", row->name, text);
    return check_range(row, text, *out, err);
}

static ls_status read_whole(const ls_option_row *row, const char *text, int64_t *out, ls_error *err)
{
    char *end;
    errno = 0;
    *out = strtoll(text, &end, 10);
    if (end != text && !*end && errno == 0)
        return check_range(row, text, (double)*out, err);

    double value = strtod(text, &end), scale = scale_of(end);
    if (end == text || scale == 0 || (scale == 1 && value != floor(value)))
        return ls_fail(err, LS_ERR_OPTION,
                       "--%s takes a whole number, as in 4096, 4k (4000) or 4K (4096), not \"%s\"",
                       row->name, text);
    value = round(value * scale);
    LS_TRY(check_range(row, text, fabs(value) < 0x1p63 ? value : NAN, err));
    *out = (int64_t)value;
    return LS_OK;
}

static ls_status store(ls_options *self, const ls_option_row *row, const char *text, ls_error *err)
{
    void *field = (char *)self + row->offset;
    int64_t whole = -1;
    switch (row->kind) {
    case LS_OPTION_FLAG:
        if (find_word("false|off|no|0|true|on|yes|1", text) < 0)
            return ls_fail(err, LS_ERR_OPTION, "--%s takes no value; write --%s or --no-%s",
                           row->name, row->name, row->name);
        *(bool *)field = find_word("true|on|yes|1", text) >= 0;
        break;
    case LS_OPTION_LENGTH:
    case LS_OPTION_INTEGER:
        if (row->kind == LS_OPTION_INTEGER || find_word("auto|-1", text) < 0)
            LS_TRY(read_whole(row, text, &whole, err));
        *(int *)field = (int)whole;
        break;
    case LS_OPTION_WIDE:
        return read_whole(row, text, field, err);
    case LS_OPTION_REAL:
        return read_real(row, text, field, err);
    case LS_OPTION_CHOICE:
        *(int *)field = find_word(row->value, text);
        if (*(int *)field < 0)
            return ls_fail(err, LS_ERR_OPTION, "--%s \"%s\" is not supported; give one of %s",
                           row->name, text, row->value);
        break;
    case LS_OPTION_TEXT:
    case LS_OPTION_TEXTS:
        /* Usually a shell variable that was not set. */
        if (!*text && strcmp(row->value, "TEXT") != 0)
            return ls_fail(err, LS_ERR_OPTION, "--%s is empty; give it a value or leave it out",
                           row->name);
        if (row->kind == LS_OPTION_TEXTS) {
            ls_texts *texts = field;
            texts->items = ls_resize(texts->items, texts->count + 1, sizeof(char *));
            field = &texts->items[texts->count++];
        }
        *(const char **)field = text;
        break;
    }
    return LS_OK;
}

static ls_status refuse_unknown(const ls_options *self, const char *name, ls_error *err)
{
    const char *positive = strncmp(name, "no-", 3) == 0 ? name + 3 : name;
    for (const ls_refusal_row *row = ls_refusal_table; row->names; row++) {
        if (find_word(row->names, positive) >= 0)
            return ls_fail(err, LS_ERR_OPTION, "--%s is not supported yet: %s", name, row->reason);
    }
    suggestion best = {0};
    for (const ls_option_row *row = ls_option_table; row->name; row++) {
        if (applies(row, self->command))
            consider(&best, row->kind == LS_OPTION_FLAG ? positive : name, row->name);
    }
    if (best.name)
        return ls_fail(err, LS_ERR_OPTION, "unknown option --%s; did you mean --%s%s?", name,
                       positive != name && find_option(best.name)->kind == LS_OPTION_FLAG ? "no-"
                                                                                          : "",
                       best.name);
    return ls_fail(err, LS_ERR_OPTION, "unknown option --%s; see lockstep %s --help", name,
                   ls_command_table[self->command].name);
}

static ls_status refuse_misplaced(const ls_options *self, const ls_option_row *row, ls_error *err)
{
    char users[256] = "";
    size_t size = 0;
    for (ls_command_id command = 0; command < LS_CMD_COUNT; command++) {
        if (applies(row, command))
            size += snprintf(users + size, sizeof users - size, "%s%s", size ? ", " : "",
                             ls_command_table[command].name);
    }
    return ls_fail(err, LS_ERR_OPTION, "--%s does not apply to %s, only to %s; leave it out",
                   row->name, ls_command_table[self->command].name, users);
}

/* Of "--top_p=0.9", that is "top-p". */
static void read_name(const char *word, char name[NAME_SIZE])
{
    word += word[1] == '-' ? 2 : 1;
    snprintf(name, NAME_SIZE, "%.*s", (int)strcspn(word, "="), word);
    for (char *at = name; (at = strchr(at, '_'));)
        *at = '-';
}

/* A value may begin with dashes, as long as it is not the next option. */
static bool is_value(const char *word)
{
    char name[NAME_SIZE];
    if (strncmp(word, "--", 2) != 0)
        return true;
    read_name(word, name);
    return !find_option(name);
}

/* Reads the option at argv[*at] with its values, and leaves *at on the last word used. */
static ls_status read_option(ls_options *self, int *at, ls_error *err)
{
    char name[NAME_SIZE];
    read_name(self->argv[*at], name);
    const char *equals = strchr(self->argv[*at], '=');
    const char *value = equals ? equals + 1 : NULL;

    const ls_option_row *row = find_option(name);
    if (!row && !value && strncmp(name, "no-", 3) == 0) {
        row = find_option(name + 3);
        if (row && row->kind != LS_OPTION_FLAG)
            row = NULL;
        value = "off";
    }
    if (!row)
        return refuse_unknown(self, name, err);
    if (!applies(row, self->command))
        return refuse_misplaced(self, row, err);
    self->given[row - ls_option_table] = true;

    if (value || row->kind == LS_OPTION_FLAG)
        return store(self, row, value ? value : "on", err);
    if (*at + 1 == self->argc || !is_value(self->argv[*at + 1]))
        return ls_fail(err, LS_ERR_OPTION, "--%s needs a value; write --%s %s", row->name,
                       row->name, row->value);
    do {
        LS_TRY(store(self, row, self->argv[++*at], err));
    } while (row->kind == LS_OPTION_TEXTS && *at + 1 < self->argc && *self->argv[*at + 1] != '-');
    return LS_OK;
}

static bool asks_for_help(const char *word)
{
    return find_word("--help|-h|help", word) >= 0;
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

    char name[NAME_SIZE];
    snprintf(name, sizeof name, "%s%s%s", first, bench ? " " : "", bench ? second : "");
    suggestion best = {0};
    for (ls_command_id command = 0; command < LS_CMD_COUNT; command++) {
        if (strcmp(name, ls_command_table[command].name) == 0) {
            self->command = command;
            return LS_OK;
        }
        consider(&best, name, ls_command_table[command].name);
    }
    if (bench)
        return ls_fail(err, LS_ERR_OPTION,
                       "bench needs a kind; write bench step or bench throughput");
    if (*first == '-')
        return ls_fail(err, LS_ERR_OPTION, "the command comes before options; see lockstep --help");
    if (best.name)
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

ls_status ls_options_parse(int argc, char **argv, ls_options *out, ls_error *err)
{
    *out = (ls_options){.command = LS_CMD_COUNT, .argc = argc, .argv = argv};
    for (const ls_option_row *row = ls_option_table; row->name; row++) {
        if (row->initial)
            LS_TRY(store(out, row, row->initial, err));
    }
    int at;
    LS_TRY(read_command(out, &at, err));

    const ls_option_row *model = find_option("model");
    if (!out->help && at < argc && *argv[at] != '-' && applies(model, out->command)) {
        LS_TRY(store(out, model, argv[at++], err));
        out->given[model - ls_option_table] = true;
    }
    for (; at < argc && !out->help; at++) {
        /* The word itself is not repeated: it may be part of a key. */
        if (*argv[at] != '-')
            return ls_fail(err, LS_ERR_OPTION,
                           "argument %d belongs to no option; put quotes around a value with "
                           "spaces, and give none to a flag",
                           at);
        LS_TRY(read_option(out, &at, err));
    }
    return out->help ? LS_OK : check_together(out, err);
}

void ls_options_free(ls_options *self)
{
    for (const ls_option_row *row = ls_option_table; row->name; row++) {
        if (row->kind == LS_OPTION_TEXTS) {
            ls_texts *texts = (ls_texts *)((char *)self + row->offset);
            free(texts->items);
            *texts = (ls_texts){0};
        }
    }
}

bool ls_options_given(const ls_options *self, const char *name)
{
    const ls_option_row *row = find_option(name);
    assert(row);
    return self->given[row - ls_option_table];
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
                       .enable_expert_parallel = self->enable_expert_parallel};
}
