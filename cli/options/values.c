#include "cli/options/values.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "common/words.h"

void ls_texts_add(ls_texts *self, const char *text)
{
    self->items = ls_resize(self->items, self->count + 1, sizeof *self->items);
    self->items[self->count++] = text;
}

const char *ls_options_keep(ls_options *self, char *text)
{
    ls_texts_add(&self->kept, text);
    return text;
}

bool ls_option_is_json(const ls_option_row *row)
{
    return row->kind == LS_OPTION_TEXT && strcmp(row->value, "JSON") == 0;
}

/* What a suffix multiplies by, or 0. As in vLLM, 1k is 1000 and 1K is 1024. */
static double scale_of(const char *suffix)
{
    static const char letters[] = "kmgt";
    if (!*suffix)
        return 1;
    const char *letter = strchr(letters, tolower((uint8_t)*suffix));
    const char *rest = suffix + 1;
    if (!letter || (*rest && ls_word_find("B|i|iB", rest) < 0))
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

/* Python and YAML both read 32_768. */
static const char *without_separators(ls_options *self, const char *text)
{
    if (!strchr(text, '_'))
        return text;
    char *digits = ls_string_copy(text), *end = digits;
    for (const char *at = text; *at; at++) {
        if (*at != '_' || at == text || !isdigit((uint8_t)at[-1]) || !isdigit((uint8_t)at[1]))
            *end++ = *at;
    }
    *end = 0;
    return ls_options_keep(self, digits);
}

static ls_status read_list(ls_options *self, const ls_option_row *row, const char *text,
                           ls_numbers *out, ls_error *err)
{
    char *rest = ls_string_copy(text);
    int64_t *items = LS_NEW(int64_t, strlen(text) + 1);
    ls_options_keep(self, rest);
    ls_options_keep(self, (char *)items);
    *out = (ls_numbers){.items = items};
    while (rest) {
        const char *item = strsep(&rest, ",");
        LS_TRY(read_whole(row, item, &items[out->count++], err));
        /* Only cards' sizes come in lists, and none is that small. */
        if (strncmp(row->value, "SIZE", 4) == 0 && items[out->count - 1] < 1 << 20)
            return ls_fail(err, LS_ERR_OPTION,
                           "--%s %s is less than a megabyte; give the unit, as in 24G or 24564M",
                           row->name, item);
    }
    return LS_OK;
}

ls_status ls_option_store(ls_options *self, const ls_option_row *row, const char *text,
                          ls_error *err)
{
    void *field = (char *)self + row->offset;
    int64_t whole = -1;
    if (row->kind >= LS_OPTION_INTEGER && row->kind <= LS_OPTION_NUMBERS)
        text = without_separators(self, text);
    switch (row->kind) {
    case LS_OPTION_FLAG:
        *(bool *)field = ls_word_truth(text) == 1;
        break;
    case LS_OPTION_LENGTH:
    case LS_OPTION_INTEGER:
        if (row->kind == LS_OPTION_INTEGER || ls_word_find("auto|-1", text) < 0)
            LS_TRY(read_whole(row, text, &whole, err));
        *(int *)field = (int)whole;
        break;
    case LS_OPTION_WIDE:
        return read_whole(row, text, field, err);
    case LS_OPTION_REAL:
        return read_real(row, text, field, err);
    case LS_OPTION_NUMBERS:
        return read_list(self, row, text, field, err);
    case LS_OPTION_CHOICE:
        *(int *)field = ls_word_find(row->value, text);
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
        if (row->kind == LS_OPTION_TEXTS)
            ls_texts_add(field, text);
        else
            *(const char **)field = text;
        break;
    }
    return LS_OK;
}
