/* The vocabulary and the merges are all but a thousandth of tokenizer.json, and a tree of their
 * million values would take most of the loading time. So the outer objects and these two are read
 * here, in place. Every other value, and any string with an escape, goes to jansson. */
#include <ctype.h>
#include <string.h>

#include "coordinator/text/load/load.h"

typedef struct reader {
    const char *start, *at, *end;
    ls_buffer unescaped;
    ls_bpe *model;
    ls_strings *merges;
    ls_error *err;
} reader;

typedef ls_status member_reader(reader *self, ls_slice key, json_t *rest);

static ls_status malformed(const reader *self, const char *problem)
{
    size_t line = 1;
    for (const char *at = self->start; at < self->at; at++)
        line += *at == '\n';
    return ls_fail(self->err, LS_ERR_CHECKPOINT, "bad JSON at line %zu, byte %td: %s", line,
                   self->at - self->start, self->at == self->end ? "the file ends early" : problem);
}

/* The next character that is not white space; NUL at the end. */
static char peek(reader *self)
{
    const char *at = self->at;
    while (at < self->end && (*at == ' ' || *at == '\n' || *at == '\r' || *at == '\t'))
        at++;
    self->at = at;
    return at < self->end ? *at : '\0';
}

static bool take(reader *self, char wanted)
{
    bool found = peek(self) == wanted;
    self->at += found;
    return found;
}

static ls_status read_value(reader *self, json_t **out)
{
    json_error_t problem;
    *out = json_loadb(self->at, self->end - self->at,
                      JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL |
                          JSON_DECODE_INT_AS_REAL,
                      &problem);
    self->at += problem.position;
    return *out ? LS_OK : malformed(self, problem.text);
}

/* *out is borrowed until the next string is read. */
static ls_status read_string(reader *self, ls_slice *out)
{
    if (peek(self) != '"')
        return malformed(self, "expected a string");
    const char *start = self->at + 1, *at = start;
    while (at < self->end && *at != '"' && *at != '\\' && (uint8_t)*at >= ' ')
        at++;
    if (at < self->end && *at == '"') {
        *out = (ls_slice){start, at - start};
        self->at = at + 1;
        return LS_OK;
    }

    json_t *string;
    LS_TRY(read_value(self, &string));
    ls_buffer_truncate(&self->unescaped, 0);
    ls_buffer_append(&self->unescaped, json_string_value(string), json_string_length(string));
    json_decref(string);
    *out = ls_slice_of(&self->unescaped);
    return LS_OK;
}

static ls_status read_object(reader *self, member_reader *read_member, json_t *rest)
{
    if (!take(self, '{'))
        return malformed(self, "expected an object");
    if (take(self, '}'))
        return LS_OK;
    do {
        ls_slice key;
        LS_TRY(read_string(self, &key));
        if (!take(self, ':'))
            return malformed(self, "expected ':'");
        LS_TRY(read_member(self, key, rest));
    } while (take(self, ','));
    return take(self, '}') ? LS_OK : malformed(self, "expected ',' or '}'");
}

static ls_status read_vocabulary_entry(reader *self, ls_slice piece, json_t *rest)
{
    (void)rest;
    if (!isdigit((uint8_t)peek(self)))
        return malformed(self, "expected a token id");
    int64_t id = 0;
    while (self->at < self->end && isdigit((uint8_t)*self->at) && id <= INT32_MAX)
        id = 10 * id + (*self->at++ - '0');
    if (peek(self) != ',' && peek(self) != '}')
        return malformed(self, "expected a token id, then ',' or '}'");
    return ls_vocabulary_add(&self->model->vocabulary, piece, id, self->err);
}

static void add_merge_piece(reader *self, ls_slice piece)
{
    ls_strings_set(self->merges, self->merges->count, piece);
}

/* ["left", "right"], or in older files "left right". */
static ls_status read_merge(reader *self)
{
    if (self->merges->count >= 2 * LS_MERGES_MAX)
        return ls_fail(self->err, LS_ERR_CHECKPOINT, "there are over %d merges", LS_MERGES_MAX);
    ls_slice text;
    if (take(self, '[')) {
        for (const char *ending = ",]"; *ending; ending++) {
            LS_TRY(read_string(self, &text));
            add_merge_piece(self, text);
            if (!take(self, *ending))
                return malformed(self, "a merge must have two tokens");
        }
        return LS_OK;
    }

    LS_TRY(read_string(self, &text));
    if (text.size >= strlen("#version") && memcmp(text.data, "#version", strlen("#version")) == 0)
        return LS_OK;
    const char *space = memchr(text.data, ' ', text.size);
    if (!space || space != memrchr(text.data, ' ', text.size))
        return malformed(self, "a merge must have two tokens");
    add_merge_piece(self, ls_slice_part(text, 0, space - text.data));
    add_merge_piece(self, ls_slice_part(text, space - text.data + 1, text.size));
    return LS_OK;
}

static ls_status read_merges(reader *self)
{
    if (take(self, ']'))
        return LS_OK;
    do
        LS_TRY(read_merge(self));
    while (take(self, ','));
    return take(self, ']') ? LS_OK : malformed(self, "expected ',' or ']'");
}

static bool is(ls_slice key, const char *name)
{
    return key.size == strlen(name) && memcmp(key.data, name, key.size) == 0;
}

static ls_status keep_member(reader *self, ls_slice key, json_t *rest)
{
    json_t *value;
    LS_TRY(read_value(self, &value));
    ls_buffer name = {0};
    ls_buffer_append(&name, key.data, key.size);
    json_object_set_new(rest, name.data, value);
    ls_buffer_free(&name);
    return LS_OK;
}

/* What is read here leaves `true` in its place. */
static ls_status read_model_member(reader *self, ls_slice key, json_t *model)
{
    if (is(key, "vocab") && peek(self) == '{') {
        json_object_set_new(model, "vocab", json_true());
        return read_object(self, read_vocabulary_entry, NULL);
    }
    if (is(key, "merges") && take(self, '[')) {
        json_object_set_new(model, "merges", json_true());
        return read_merges(self);
    }
    return keep_member(self, key, model);
}

static ls_status read_root_member(reader *self, ls_slice key, json_t *root)
{
    if (!is(key, "model"))
        return keep_member(self, key, root);
    json_t *model = json_object();
    ls_status status = read_object(self, read_model_member, model);
    json_object_set_new(root, "model", model);
    return status;
}

ls_status ls_tokenizer_read_bulk(ls_slice file, ls_bpe *model, ls_strings *merges, json_t **rest,
                                 ls_error *err)
{
    *rest = json_object();
    reader self = {.start = file.data,
                   .at = file.data + ls_utf8_valid_size(file),
                   .end = file.data + file.size,
                   .model = model,
                   .merges = merges,
                   .err = err};
    if (self.at < self.end)
        return malformed(&self, "not UTF-8");
    bool has_byte_order_mark = file.size > 0 && ls_utf8_read(file.data) == 0xFEFF;
    self.at = self.start + (has_byte_order_mark ? ls_utf8_size(file.data[0]) : 0);
    ls_status status = read_object(&self, read_root_member, *rest);
    if (status == LS_OK && (peek(&self) || self.at < self.end))
        status = malformed(&self, "expected the end of the file");
    ls_buffer_free(&self.unescaped);
    return status;
}
