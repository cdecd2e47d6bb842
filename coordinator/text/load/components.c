/* The components of tokenizer.json, each spelled in the tokenizer's parts or refused by name. */
#include <string.h>

#include "common/memory.h"
#include "coordinator/text/load/load.h"

/* In the reference, Punctuation goes by an old table, plus ASCII's symbols. */
#define PUNCTUATION "[\\p{P}$+<=>^`|~\\x{166D}\\x{111C9}](?<![" LATER_PUNCTUATION "])"
#define LATER_PUNCTUATION                                                                          \
    "\\x{61D}\\x{9FD}-\\x{A76}\\x{C77}-\\x{C84}\\x{1B4E}-\\x{1B4F}\\x{1B7D}-\\x{1B7F}"             \
    "\\x{2E43}-\\x{2E5D}\\x{10D6E}-\\x{10F89}\\x{113D4}-\\x{1145D}\\x{11660}-\\x{116B9}"           \
    "\\x{1183B}-\\x{11FFF}\\x{12FF1}-\\x{12FF2}\\x{16D6D}-\\x{16FE2}\\x{1E5FF}-\\x{1E95F}"

/* Decoders rewrite tokens, then read bytes, then fuse the tokens into a text, then strip that. */
typedef enum decoder_stage {
    STAGE_START,
    STAGE_REPLACED,
    STAGE_MARKS_READ,
    STAGE_BYTES_READ,
    STAGE_FUSED,
    STAGE_STRIPPED,
} decoder_stage;

typedef struct loader {
    ls_tokenizer *tokenizer;
    decoder_stage stage;
    const char *section, *type; /* Of the component being read. */
    const json_t *component;
    ls_error *err;
} loader;

typedef ls_status component_reader(loader *self);

static const json_t *field(const loader *self, const char *name)
{
    return json_object_get(self->component, name);
}

static bool is_absent(const json_t *value)
{
    return !value || json_is_null(value);
}

static bool is_type(const loader *self, const char *type)
{
    return strcmp(self->type, type) == 0;
}

static ls_status unsupported(const loader *self, const char *detail)
{
    return ls_fail(self->err, LS_ERR_CHECKPOINT, "the %s %s is not supported%s", self->section,
                   self->type, detail);
}

static ls_status bad_field(const loader *self, const char *name, const char *wanted)
{
    return ls_fail(self->err, LS_ERR_CHECKPOINT, "\"%s\" of the %s %s must be %s", name,
                   self->section, self->type, wanted);
}

/* Leaves *out alone if the field is absent. */
static ls_status read_flag(const loader *self, const char *name, bool *out)
{
    if (is_absent(field(self, name)))
        return LS_OK;
    *out = json_is_true(field(self, name));
    return json_is_boolean(field(self, name)) ? LS_OK : bad_field(self, name, "true or false");
}

static ls_status read_text(const loader *self, const char *name, ls_slice *out)
{
    *out = ls_json_slice(field(self, name));
    return out->data ? LS_OK : bad_field(self, name, "a string");
}

static ls_status read_character(const loader *self, const char *name, ls_slice *out)
{
    LS_TRY(read_text(self, name, out));
    bool single = out->data[0] && out->size == ls_utf8_size(out->data[0]);
    return single ? LS_OK : bad_field(self, name, "one character");
}

/* Leaves *out alone if the field is absent. The choices end with NULL. */
static ls_status read_choice(const loader *self, const char *name, const char *const *choices,
                             int *out)
{
    if (is_absent(field(self, name)))
        return LS_OK;
    ls_slice text;
    LS_TRY(read_text(self, name, &text));
    for (*out = 0; choices[*out]; ++*out)
        if (strcmp(text.data, choices[*out]) == 0)
            return LS_OK;
    return ls_fail(self->err, LS_ERR_CHECKPOINT, "the %s \"%s\" of the %s %s is not supported",
                   name, text.data, self->section, self->type);
}

static bool is_count(const json_t *value, int32_t limit)
{
    double number = json_number_value(value);
    return json_is_number(value) && number >= 0 && number < limit && number == (int32_t)number;
}

static ls_status read_pattern(const loader *self, ls_step *step)
{
    ls_slice literal = ls_json_slice(json_object_get(field(self, "pattern"), "String"));
    ls_slice expression = ls_json_slice(json_object_get(field(self, "pattern"), "Regex"));
    step->literal = literal.data;
    step->pattern = literal.data ? literal : expression;
    return step->pattern.data ? LS_OK : bad_field(self, "pattern", "a String or a Regex");
}

static ls_status read_replace(const loader *self, ls_steps *steps)
{
    ls_step step = {.kind = LS_STEP_REPLACE};
    LS_TRY(read_pattern(self, &step));
    LS_TRY(read_text(self, "content", &step.text));
    return ls_steps_add(steps, step, self->err);
}

static ls_status add_substitution(const loader *self, ls_steps *steps, ls_slice from, ls_slice to)
{
    ls_step step = {.kind = LS_STEP_REPLACE, .pattern = from, .literal = true, .text = to};
    return ls_steps_add(steps, step, self->err);
}

static ls_status read_normalizer(loader *self)
{
    static const char *const forms[] = {
        [LS_NFC] = "NFC", [LS_NFD] = "NFD", [LS_NFKC] = "NFKC", [LS_NFKD] = "NFKD"};
    ls_steps *steps = &self->tokenizer->normalizer;
    for (size_t i = 0; i < LS_COUNT(forms); i++)
        if (is_type(self, forms[i]))
            return ls_steps_add(steps, (ls_step){.kind = LS_STEP_NORMALIZE, .form = i}, self->err);
    if (is_type(self, "Replace"))
        return read_replace(self, steps);
    if (!is_type(self, "Prepend"))
        return unsupported(self, "");
    ls_step step = {.kind = LS_STEP_PREPEND};
    LS_TRY(read_text(self, "prepend", &step.text));
    return ls_steps_add(steps, step, self->err);
}

static ls_status add_pre_step(const loader *self, ls_step step)
{
    return ls_steps_add(&self->tokenizer->pre_tokenizer, step, self->err);
}

static ls_status add_split(const loader *self, ls_slice pattern, ls_split_behavior behavior)
{
    return add_pre_step(self,
                        (ls_step){.kind = LS_STEP_SPLIT, .pattern = pattern, .behavior = behavior});
}

static ls_status read_behavior(const loader *self, ls_split_behavior *out)
{
    static const char *const names[] = {[LS_SPLIT_ISOLATED] = "Isolated",
                                        [LS_SPLIT_REMOVED] = "Removed",
                                        [LS_SPLIT_CONTIGUOUS] = "Contiguous",
                                        [LS_SPLIT_MERGED_WITH_PREVIOUS] = "MergedWithPrevious",
                                        [LS_SPLIT_MERGED_WITH_NEXT] = "MergedWithNext",
                                        NULL};
    int behavior = LS_SPLIT_ISOLATED;
    LS_TRY(read_choice(self, "behavior", names, &behavior));
    *out = behavior;
    return LS_OK;
}

static ls_status read_split(const loader *self)
{
    ls_step step = {.kind = LS_STEP_SPLIT};
    LS_TRY(read_pattern(self, &step));
    LS_TRY(read_behavior(self, &step.behavior));
    LS_TRY(read_flag(self, "invert", &step.invert));
    return add_pre_step(self, step);
}

static ls_status read_byte_level(const loader *self)
{
    bool add_space = true, use_regex = true;
    LS_TRY(read_flag(self, "add_prefix_space", &add_space));
    LS_TRY(read_flag(self, "use_regex", &use_regex));
    if (add_space)
        LS_TRY(add_pre_step(self, (ls_step){.kind = LS_STEP_ENSURE, .text = LS_SLICE(" ")}));
    if (use_regex)
        LS_TRY(add_split(self, LS_SLICE(LS_GPT2_WORDS), LS_SPLIT_ISOLATED));
    return add_pre_step(self, (ls_step){.kind = LS_STEP_SPELL_BYTES});
}

enum {
    PREPEND_ALWAYS,
    PREPEND_FIRST,
    PREPEND_NEVER
};

static ls_status read_metaspace_mark(const loader *self, ls_slice *mark, int *scheme)
{
    static const char *const schemes[] = {"always", "first", "never", NULL};
    bool add_space = true;
    LS_TRY(read_flag(self, "add_prefix_space", &add_space));
    *scheme = add_space ? PREPEND_ALWAYS : PREPEND_NEVER;
    LS_TRY(read_choice(self, "prepend_scheme", schemes, scheme));
    if (!add_space && *scheme != PREPEND_NEVER)
        return bad_field(self, "prepend_scheme", "\"never\" when add_prefix_space is false");
    return read_character(self, "replacement", mark);
}

static ls_status read_metaspace(const loader *self)
{
    ls_slice mark;
    int scheme;
    bool split = true;
    LS_TRY(read_metaspace_mark(self, &mark, &scheme));
    LS_TRY(read_flag(self, "split", &split));
    LS_TRY(add_substitution(self, &self->tokenizer->pre_tokenizer, LS_SLICE(" "), mark));
    if (scheme != PREPEND_NEVER) {
        ls_step_kind kind = scheme == PREPEND_FIRST ? LS_STEP_ENSURE_FIRST : LS_STEP_ENSURE;
        LS_TRY(add_pre_step(self, (ls_step){.kind = kind, .text = mark}));
    }
    if (!split)
        return LS_OK;
    return add_pre_step(self, (ls_step){.kind = LS_STEP_SPLIT,
                                        .pattern = mark,
                                        .literal = true,
                                        .behavior = LS_SPLIT_MERGED_WITH_NEXT});
}

static ls_status read_pre_tokenizer(loader *self)
{
    if (is_type(self, "Split"))
        return read_split(self);
    if (is_type(self, "ByteLevel"))
        return read_byte_level(self);
    if (is_type(self, "Metaspace"))
        return read_metaspace(self);
    if (is_type(self, "Digits")) {
        bool single = false;
        LS_TRY(read_flag(self, "individual_digits", &single));
        return add_split(self, LS_SLICE(LS_DIGIT),
                         single ? LS_SPLIT_ISOLATED : LS_SPLIT_CONTIGUOUS);
    }
    if (is_type(self, "Punctuation")) {
        ls_split_behavior behavior;
        LS_TRY(read_behavior(self, &behavior));
        return add_split(self, LS_SLICE(PUNCTUATION), behavior);
    }
    if (is_type(self, "WhitespaceSplit"))
        return add_split(self, LS_SLICE("\\s+"), LS_SPLIT_REMOVED);
    if (is_type(self, "Whitespace"))
        return add_pre_step(
            self, (ls_step){.kind = LS_STEP_SPLIT,
                            .pattern = LS_SLICE("[\\w\\u200C\\u200D]+|[^\\w\\u200C\\u200D\\s]+"),
                            .behavior = LS_SPLIT_REMOVED,
                            .invert = true});
    return unsupported(self, "");
}

static ls_status read_template_token(const loader *self, const json_t *item, ls_buffer *out)
{
    const char *name =
        json_string_value(json_object_get(json_object_get(item, "SpecialToken"), "id"));
    const json_t *token = name ? json_object_get(field(self, "special_tokens"), name) : NULL;
    const json_t *ids = json_object_get(token, "ids");
    if (!json_is_array(ids))
        return bad_field(self, "single", "one sequence, and tokens from its special_tokens");
    for (size_t i = 0; i < json_array_size(ids); i++) {
        if (!is_count(json_array_get(ids, i), LS_VOCABULARY_IDS_MAX))
            return bad_field(self, "ids", "token ids");
        int32_t id = json_number_value(json_array_get(ids, i));
        ls_buffer_append(out, &id, sizeof id);
    }
    return LS_OK;
}

static ls_status read_post_processor(loader *self)
{
    ls_tokenizer *tokenizer = self->tokenizer;
    if (is_type(self, "ByteLevel"))
        return LS_OK; /* It changes only offsets. */
    if (!is_type(self, "TemplateProcessing"))
        return unsupported(self, "");
    if (tokenizer->before.size > 0 || tokenizer->after.size > 0)
        return unsupported(self, " twice");

    ls_buffer *side = &tokenizer->before;
    const json_t *items = field(self, "single");
    for (size_t i = 0; i < json_array_size(items); i++) {
        const json_t *item = json_array_get(items, i);
        if (side == &tokenizer->before && json_object_get(item, "Sequence"))
            side = &tokenizer->after;
        else
            LS_TRY(read_template_token(self, item, side));
    }
    return side == &tokenizer->after ? LS_OK : bad_field(self, "single", "a list with a sequence");
}

/* The component may come at the stages up to latest, and leads to the stage next. */
static ls_status enter_stage(loader *self, decoder_stage latest, decoder_stage next)
{
    if (self->stage > latest)
        return unsupported(self, " at this place in a sequence");
    self->stage = next;
    return LS_OK;
}

static ls_status read_strip(loader *self)
{
    ls_slice character;
    LS_TRY(read_character(self, "content", &character));
    if (!is_count(field(self, "start"), INT32_MAX))
        return bad_field(self, "start", "a count");
    if (!is_count(field(self, "stop"), 1))
        return unsupported(self, " unless its \"stop\" is 0");
    if (self->stage < STAGE_FUSED)
        return unsupported(self, " before Fuse");
    self->tokenizer->decoder.strip = ls_utf8_read(character.data);
    self->tokenizer->decoder.strip_count = json_number_value(field(self, "start"));
    return enter_stage(self, STAGE_FUSED, STAGE_STRIPPED);
}

static ls_status read_decoder(loader *self)
{
    ls_decoder *decoder = &self->tokenizer->decoder;
    if (is_type(self, "Replace")) {
        LS_TRY(read_replace(self, &decoder->replacements));
        return enter_stage(self, STAGE_REPLACED, STAGE_REPLACED);
    }
    if (is_type(self, "Metaspace")) {
        ls_slice mark;
        int scheme;
        LS_TRY(read_metaspace_mark(self, &mark, &scheme));
        LS_TRY(add_substitution(self, &decoder->replacements, mark, LS_SLICE(" ")));
        decoder->dropped_first = scheme == PREPEND_NEVER ? 0 : ls_utf8_read(mark.data);
        return enter_stage(self, STAGE_START, STAGE_MARKS_READ);
    }
    if (is_type(self, "ByteFallback")) {
        decoder->byte_fallback = true;
        return enter_stage(self, STAGE_MARKS_READ, STAGE_BYTES_READ);
    }
    if (is_type(self, "ByteLevel")) {
        decoder->byte_level = true;
        return enter_stage(self, STAGE_REPLACED, STAGE_FUSED);
    }
    if (is_type(self, "Fuse"))
        return enter_stage(self, STAGE_FUSED, STAGE_FUSED);
    return is_type(self, "Strip") ? read_strip(self) : unsupported(self, "");
}

/* Reads a component, or each one of a Sequence, which lists them under the name members. */
static ls_status read_component(loader *self, const json_t *component, const char *members,
                                component_reader *read)
{
    self->component = component;
    self->type = json_string_value(field(self, "type"));
    if (!self->type)
        return ls_fail(self->err, LS_ERR_CHECKPOINT, "a %s has no \"type\"", self->section);
    if (!is_type(self, "Sequence"))
        return read(self);
    const json_t *list = field(self, members);
    if (!json_is_array(list))
        return bad_field(self, members, "a list");
    for (size_t i = 0; i < json_array_size(list); i++)
        LS_TRY(read_component(self, json_array_get(list, i), members, read));
    return LS_OK;
}

static ls_status read_model(loader *self, const json_t *component, const ls_strings *merges)
{
    ls_bpe *model = &self->tokenizer->model;
    self->section = "model";
    self->component = component;
    self->type = json_string_value(field(self, "type"));
    if (!self->type && !field(self, "merges"))
        return ls_fail(self->err, LS_ERR_CHECKPOINT, "there is no BPE \"model\"");
    if (!self->type)
        self->type = "BPE"; /* Early files leave it out. */
    if (!is_type(self, "BPE"))
        return unsupported(self, ", only BPE");
    if (!json_is_true(field(self, "vocab")))
        return bad_field(self, "vocab", "an object");
    if (!json_is_true(field(self, "merges")))
        return bad_field(self, "merges", "a list");
    if (!is_absent(field(self, "dropout")) && !is_count(field(self, "dropout"), 1))
        return unsupported(self, " with dropout");
    if (json_string_length(field(self, "continuing_subword_prefix")) > 0)
        return unsupported(self, " with a continuing_subword_prefix");
    if (json_string_length(field(self, "end_of_word_suffix")) > 0)
        return unsupported(self, " with an end_of_word_suffix");

    if (!is_absent(field(self, "unk_token"))) {
        ls_slice unknown;
        LS_TRY(read_text(self, "unk_token", &unknown));
        model->unknown = ls_string_copy(unknown.data);
    }
    LS_TRY(read_flag(self, "fuse_unk", &model->fuse_unknown));
    LS_TRY(read_flag(self, "byte_fallback", &model->byte_fallback));
    LS_TRY(read_flag(self, "ignore_merges", &model->ignore_merges));
    return ls_bpe_prepare(model, merges, NULL, self->err);
}

ls_status ls_tokenizer_read_added(ls_tokenizer *self, const json_t *entry, bool special,
                                  ls_error *err)
{
    loader load = {.section = "added", .type = "token", .component = entry, .err = err};
    ls_slice content;
    ls_added_token token = {0};
    LS_TRY(read_text(&load, "content", &content));
    LS_TRY(read_flag(&load, "special", &token.special));
    token.special |= special;
    token.normalized = !token.special;
    LS_TRY(read_flag(&load, "normalized", &token.normalized));
    LS_TRY(read_flag(&load, "single_word", &token.single_word));
    LS_TRY(read_flag(&load, "lstrip", &token.lstrip));
    LS_TRY(read_flag(&load, "rstrip", &token.rstrip));
    return ls_tokenizer_add(self, content, token, err);
}

/* "truncation" and "padding" are not read: transformers turns both off unless a call asks. */
static ls_status read_root(loader *self, const json_t *root, const ls_strings *merges)
{
    static const struct {
        const char *name, *members;
        component_reader *read;
    } sections[] = {{"normalizer", "normalizers", read_normalizer},
                    {"pre_tokenizer", "pretokenizers", read_pre_tokenizer},
                    {"post_processor", "processors", read_post_processor},
                    {"decoder", "decoders", read_decoder}};

    const char *version = json_string_value(json_object_get(root, "version"));
    if (version && strcmp(version, "1.0") != 0)
        return ls_fail(self->err, LS_ERR_CHECKPOINT, "version %s is not supported", version);
    LS_TRY(read_model(self, json_object_get(root, "model"), merges));
    for (size_t i = 0; i < LS_COUNT(sections); i++) {
        const json_t *component = json_object_get(root, sections[i].name);
        self->section = sections[i].name;
        if (!is_absent(component))
            LS_TRY(read_component(self, component, sections[i].members, sections[i].read));
    }
    self->tokenizer->decoder.spaced = is_absent(json_object_get(root, "decoder"));

    const json_t *added = json_object_get(root, "added_tokens");
    if (!is_absent(added) && !json_is_array(added))
        return ls_fail(self->err, LS_ERR_CHECKPOINT, "\"added_tokens\" must be a list");
    for (size_t i = 0; i < json_array_size(added); i++)
        LS_TRY(
            ls_tokenizer_read_added(self->tokenizer, json_array_get(added, i), false, self->err));
    return LS_OK;
}

ls_status ls_tokenizer_read_json(ls_tokenizer *self, ls_slice file, ls_error *err)
{
    ls_strings merges = {0};
    json_t *root;
    ls_status status = ls_tokenizer_read_bulk(file, &self->model, &merges, &root, err);
    if (status == LS_OK)
        status = read_root(&(loader){.tokenizer = self, .err = err}, root, &merges);
    json_decref(root);
    ls_strings_free(&merges);
    return status;
}
