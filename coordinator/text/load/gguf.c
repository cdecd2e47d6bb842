/* The tokenizer in a GGUF file's metadata. */
#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "coordinator/text/load/load.h"
#include "coordinator/text/load/pieces.h"

#define KEY(name) "tokenizer.ggml." name

#define SUFFIXES "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define SPACES "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define WORDS(digits) SUFFIXES "|" LEAD "\\p{L}+|" digits "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|" SPACES
#define CASED_WORDS(suffix, digits)                                                                \
    LEAD UPPER "*" LOWER "+" suffix "|" LEAD UPPER "+" LOWER "*" suffix "|" digits                 \
               "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*|" SPACES

/* A file only names the rules of a byte-level tokenizer. These are what the names stand for. */
typedef struct rules {
    const char *names; /* Each between spaces. */
    const char *splits[5];
    bool composes, ignore_merges, add_bos;
} rules;

static const rules known_rules[] = {
    {" llama-bpe llama3 llama-v3 ", {WORDS("\\p{N}{1,3}")}, .ignore_merges = true, .add_bos = true},
    {" dbrx smaug-bpe ", .splits = {WORDS("\\p{N}{1,3}")}},
    {" qwen2 deepseek-r1-qwen ", {WORDS("\\p{N}")}, .composes = true},
    {" tekken ", {CASED_WORDS("", "\\p{N}")}, .ignore_merges = true, .add_bos = true},
    {" gpt-4o ", .splits = {CASED_WORDS(SUFFIXES "?", "\\p{N}{1,3}")}},
    {" gpt-2 phi-2 ", .splits = {LS_GPT2_WORDS}},
    {" smollm starcoder refact ", .splits = {LS_DIGIT, LS_GPT2_WORDS}},
    {" command-r ", {LS_DIGIT, LS_GPT2_WORDS}, .composes = true},
    {" deepseek-coder ", .splits = {"[\\r\\n]", "\\s?\\p{L}+", "\\s?\\p{P}+",
                                    "[\\u0800-\\u9FA5\\uAC00-\\uD7FF]+", "\\p{N}"}},
};

typedef struct loader {
    ls_tokenizer *tokenizer;
    const ls_gguf *gguf;
    ls_fields fields;
    ls_piece_list pieces;
    ls_strings merges;
    bool add_bos; /* Unless the file says otherwise. */
    ls_error *err;
} loader;

/* Converters make up such tokens for an embedding's spare rows. */
static bool is_padding(ls_slice text, size_t id)
{
    char padding[32];
    return text.size > 5 && text.data[0] == '[' &&
           (size_t)snprintf(padding, sizeof padding, "[PAD%zu]", id) == text.size &&
           memcmp(padding, text.data, text.size) == 0;
}

static ls_status read_pieces(loader *self)
{
    const ls_gguf_list *tokens = ls_gguf_strings(self->gguf, KEY("tokens"));
    const ls_gguf_list *scores = ls_gguf_numbers(self->gguf, KEY("scores"));
    const ls_gguf_list *kinds = ls_gguf_numbers(self->gguf, KEY("token_type"));
    if (!tokens || tokens->count > LS_VOCABULARY_IDS_MAX)
        ls_fields_reject(&self->fields, KEY("tokens"), "a list of up to 2097152 strings");
    else if ((scores && scores->count < tokens->count) || (kinds && kinds->count < tokens->count))
        ls_fields_fail(&self->fields,
                       "some tokens lack a score or a type; convert the model again");
    if (!tokens || self->err->status != LS_OK)
        return LS_ERR_CHECKPOINT;

    self->pieces = (ls_piece_list){LS_NEW(ls_listed_piece, tokens->count), tokens->count};
    for (size_t id = 0, at = 0; id < tokens->count; id++) {
        ls_slice text;
        text.data = ls_gguf_next_string(tokens, &at, &text.size);
        double kind = kinds ? ls_gguf_number(kinds, id) : LS_PIECE_NORMAL;
        if (!is_padding(text, id))
            self->pieces.items[id] = (ls_listed_piece){
                .text = text,
                .score = scores ? (float)ls_gguf_number(scores, id) : 0,
                .kind = kind >= 1 && kind <= LS_PIECE_BYTE ? (ls_piece_kind)kind : LS_PIECE_UNUSED};
    }
    return LS_OK;
}

static ls_status read_merges(loader *self)
{
    const ls_gguf_list *merges = ls_gguf_strings(self->gguf, KEY("merges"));
    if (!merges || merges->count > LS_MERGES_MAX)
        return ls_fail(self->err, LS_ERR_CHECKPOINT, KEY("merges") " must list up to %d strings",
                       LS_MERGES_MAX);
    for (size_t i = 0, at = 0; i < merges->count; i++) {
        ls_slice pair;
        pair.data = ls_gguf_next_string(merges, &at, &pair.size);
        const char *space = pair.size > 1 ? memchr(pair.data + 1, ' ', pair.size - 1) : NULL;
        if (!space)
            return ls_fail(self->err, LS_ERR_CHECKPOINT, "merge %zu is not two tokens", i);
        size_t cut = space - pair.data;
        ls_strings_set(&self->merges, self->merges.count, ls_slice_part(pair, 0, cut));
        ls_strings_set(&self->merges, self->merges.count, ls_slice_part(pair, cut + 1, pair.size));
    }
    return ls_bpe_prepare(&self->tokenizer->model, &self->merges, NULL, self->err);
}

static const rules *find_rules(const char *name)
{
    char key[80];
    snprintf(key, sizeof key, " %.64s ", name);
    for (size_t i = 0; i < LS_COUNT(known_rules); i++) {
        if (strstr(known_rules[i].names, key))
            return &known_rules[i];
    }
    return NULL;
}

static ls_status use_byte_level(loader *self, const char *pre)
{
    const rules *it = find_rules(pre);
    if (!it && strcmp(pre, "default") == 0)
        return ls_fail(
            self->err, LS_ERR_CHECKPOINT,
            KEY("pre") " does not say how text is split, as in files from before May 2024");
    if (!it)
        return ls_fail(self->err, LS_ERR_CHECKPOINT, "the pre-tokenizer \"%.64s\" is not supported",
                       pre);

    ls_tokenizer *tokenizer = self->tokenizer;
    if (it->composes)
        LS_TRY(ls_steps_add(&tokenizer->normalizer,
                            (ls_step){.kind = LS_STEP_NORMALIZE, .form = LS_NFC}, self->err));
    for (size_t i = 0; i < LS_COUNT(it->splits) && it->splits[i]; i++) {
        ls_step split = {.kind = LS_STEP_SPLIT, .pattern = {it->splits[i], strlen(it->splits[i])}};
        LS_TRY(ls_steps_add(&tokenizer->pre_tokenizer, split, self->err));
    }
    LS_TRY(
        ls_steps_add(&tokenizer->pre_tokenizer, (ls_step){.kind = LS_STEP_SPELL_BYTES}, self->err));
    tokenizer->decoder.byte_level = true;
    tokenizer->model.ignore_merges = it->ignore_merges;
    self->add_bos = it->add_bos;
    return read_merges(self);
}

/* Phi-3's markers swallow the white space after them, which a file has no way to say. */
static void strip_after_markers(ls_tokenizer *tokenizer)
{
    for (int32_t id = 0; id < tokenizer->added.pieces.count; id++) {
        const char *text = ls_strings_get(&tokenizer->added.pieces, id).data;
        if (text && strcmp(text, "<unk>") != 0 && strcmp(text, "<s>") != 0 &&
            strcmp(text, "<|endoftext|>") != 0)
            tokenizer->added_by_id[id].rstrip = true;
    }
}

static ls_status name_tokens(loader *self, bool scored)
{
    static const struct {
        const char *key, *name;
        int32_t scored_default;
        bool may_be_ordinary; /* Then it stays so, and goes without the name. */
    } names[] = {{KEY("unknown_token_id"), "unk_token", 0, false},
                 {KEY("bos_token_id"), "bos_token", 1, false},
                 {KEY("eos_token_id"), "eos_token", 2, false},
                 {KEY("padding_token_id"), "pad_token", -1, true},
                 {KEY("seperator_token_id"), "sep_token", -1, true}};
    ls_tokenizer *tokenizer = self->tokenizer;
    for (size_t i = 0; i < LS_COUNT(names); i++) {
        const json_t *stated = ls_field(&self->fields, names[i].key);
        double id = stated ? json_number_value(stated) : scored ? names[i].scored_default : -1;
        if (id < 0 || id >= (double)self->pieces.count) /* Converters write -1 for none. */
            continue;
        ls_slice text = self->pieces.items[(size_t)id].text;
        if (text.size == 0 ||
            (names[i].may_be_ordinary && ls_vocabulary_find(&tokenizer->added, text) < 0))
            continue;
        LS_TRY(ls_tokenizer_add(tokenizer, text, (ls_added_token){.special = true}, self->err));
        ls_tokenizer_name(tokenizer, names[i].name, ls_vocabulary_find(&tokenizer->added, text));
    }
    return LS_OK;
}

/* A failure gives only its cause. */
static ls_status build(loader *self, const char *model, const char *pre, bool space_prefix)
{
    bool scored = strcmp(model, "llama") == 0;
    if (!scored && strcmp(model, "gpt2") != 0)
        return ls_fail(self->err, LS_ERR_CHECKPOINT,
                       "the tokenizer model \"%.64s\" is not supported, only llama and gpt2",
                       model);
    LS_TRY(ls_pieces_add(self->tokenizer, self->pieces, (ls_added_token){0}, self->err));
    LS_TRY(name_tokens(self, scored));
    if (!scored)
        return use_byte_level(self, pre);

    const char *architecture = json_string_value(ls_field(&self->fields, "general.architecture"));
    if (architecture && strcmp(architecture, "phi3") == 0)
        strip_after_markers(self->tokenizer);
    self->add_bos = true;
    return ls_pieces_use_scores(self->tokenizer, self->pieces,
                                space_prefix ? LS_PREFIX_ALWAYS : LS_PREFIX_NEVER, self->err);
}

static ls_status advise(const loader *self)
{
    return ls_fail(self->err, LS_ERR_CHECKPOINT,
                   "%s: %s; name the original model's folder or hub id with --tokenizer",
                   self->fields.origin, self->err->message);
}

static ls_status load(loader *self)
{
    const char *model = ls_field_text(&self->fields, KEY("model"), "none");
    const char *pre = ls_field_text(&self->fields, KEY("pre"), "default");
    bool space_prefix = ls_field_flag(&self->fields, KEY("add_space_prefix"), true);
    if (ls_field(&self->fields, KEY("tokens")))
        LS_TRY(read_pieces(self));
    LS_TRY(self->err->status);
    if (build(self, model, pre, space_prefix) != LS_OK)
        return advise(self);
    ls_tokenizer_surround(self->tokenizer,
                          ls_field_flag(&self->fields, KEY("add_bos_token"), self->add_bos),
                          ls_field_flag(&self->fields, KEY("add_eos_token"), false));
    LS_TRY(self->err->status);
    return ls_tokenizer_finish(self->tokenizer, self->err) == LS_OK ? LS_OK : advise(self);
}

ls_status ls_tokenizer_from_gguf(ls_tokenizer *self, const ls_gguf *gguf, ls_error *err)
{
    loader state = {
        .tokenizer = self, .gguf = gguf, .fields = ls_gguf_fields(gguf, err), .err = err};
    ls_status status = load(&state);
    free(state.pieces.items);
    ls_strings_free(&state.merges);
    return status;
}
