/* tokenizer.model: SentencePiece's ModelProto, a protocol buffer. */
#include <stdlib.h>
#include <string.h>

#include "coordinator/text/load/load.h"
#include "coordinator/text/load/pieces.h"

typedef enum wire_type {
    WIRE_NUMBER = 0,
    WIRE_FIXED_64 = 1,
    WIRE_BYTES = 2,
    WIRE_FIXED_32 = 5,
} wire_type;

/* The numbers of the fields that matter, by message. */
enum {
    MODEL_PIECE = 1,
    MODEL_TRAINER = 2,
    MODEL_NORMALIZER = 3,
    MODEL_DENORMALIZER = 5,

    PIECE_TEXT = 1,
    PIECE_SCORE = 2,
    PIECE_KIND = 3,

    TRAINER_ALGORITHM = 3,
    TRAINER_SPACE_AS_SUFFIX = 24,
    TRAINER_UNK_PIECE = 45,
    TRAINER_BOS_PIECE = 46,
    TRAINER_EOS_PIECE = 47,
    TRAINER_PAD_PIECE = 48,

    NORMALIZER_CHARACTER_MAP = 2,
    NORMALIZER_DUMMY_PREFIX = 3,
    NORMALIZER_REMOVES_SPACES = 4,
    NORMALIZER_ESCAPES_SPACES = 5,
};

enum {
    ALGORITHM_UNIGRAM = 1,
    ALGORITHM_BPE = 2,
};

typedef struct field {
    uint64_t id, number;
    ls_slice bytes;
} field;

static bool take_number(ls_slice *rest, uint64_t *out)
{
    *out = 0;
    for (int shift = 0; shift < 64 && rest->size > 0; shift += 7) {
        uint8_t byte = rest->data[0];
        *rest = ls_slice_part(*rest, 1, rest->size);
        *out |= (uint64_t)(byte & 0x7F) << shift;
        if (byte < 0x80)
            return true;
    }
    return false;
}

/* False at the end of the message, and where it is broken, which leaves *rest as it was. */
static bool take_field(ls_slice *rest, field *out)
{
    ls_slice after = *rest;
    uint64_t tag, size = 0;
    if (!take_number(&after, &tag))
        return false;
    *out = (field){.id = tag >> 3};
    wire_type wire = tag & 7;
    if (wire == WIRE_FIXED_32 || wire == WIRE_FIXED_64)
        size = wire == WIRE_FIXED_32 ? 4 : 8;
    else if ((wire != WIRE_NUMBER && wire != WIRE_BYTES) ||
             !take_number(&after, wire == WIRE_NUMBER ? &out->number : &size))
        return false;
    if (size > after.size)
        return false;
    out->bytes = ls_slice_part(after, 0, size);
    *rest = ls_slice_part(after, size, after.size);
    return true;
}

static bool is_whole(ls_slice message)
{
    for (field it; take_field(&message, &it);)
        continue;
    return message.size == 0;
}

/* The last with this id counts. If there is none, its number is the fallback and its bytes NULL. */
static field find(ls_slice message, uint64_t id, uint64_t fallback)
{
    field found = {.number = fallback};
    for (field it; take_field(&message, &it);) {
        if (it.id == id)
            found = it;
    }
    return found;
}

/* Appends an ls_listed_piece for each. False if the file is broken. */
static bool list_pieces(ls_slice file, ls_buffer *out)
{
    for (field it; take_field(&file, &it);) {
        if (it.id <= MODEL_NORMALIZER && !is_whole(it.bytes))
            return false;
        if (it.id != MODEL_PIECE || out->size / sizeof(ls_listed_piece) > LS_VOCABULARY_IDS_MAX)
            continue;
        ls_listed_piece piece = {.text = find(it.bytes, PIECE_TEXT, 0).bytes,
                                 .kind = find(it.bytes, PIECE_KIND, LS_PIECE_NORMAL).number};
        ls_slice score = find(it.bytes, PIECE_SCORE, 0).bytes;
        if (score.size == sizeof piece.score)
            memcpy(&piece.score, score.data, score.size);
        ls_buffer_append(out, &piece, sizeof piece);
    }
    return file.size == 0 && out->size > 0;
}

/* NULL if there is none. */
static const char *unsupported_setting(ls_slice file, ls_slice trainer, ls_slice normalizer)
{
    uint64_t algorithm = find(trainer, TRAINER_ALGORITHM, ALGORITHM_UNIGRAM).number;
    if (algorithm != ALGORITHM_BPE)
        return algorithm == ALGORITHM_UNIGRAM ? "the unigram model" : "a model other than BPE";
    if (find(trainer, TRAINER_SPACE_AS_SUFFIX, false).number)
        return "treat_whitespace_as_suffix";
    if (find(normalizer, NORMALIZER_CHARACTER_MAP, 0).bytes.size > 0 ||
        find(find(file, MODEL_DENORMALIZER, 0).bytes, NORMALIZER_CHARACTER_MAP, 0).bytes.size > 0)
        return "a normalization rule other than identity";
    if (find(normalizer, NORMALIZER_REMOVES_SPACES, true).number)
        return "remove_extra_whitespaces";
    if (!find(normalizer, NORMALIZER_ESCAPES_SPACES, true).number)
        return "a model without escape_whitespaces";
    return NULL;
}

static void suggest_names(const ls_tokenizer *self, ls_slice trainer, json_t *config)
{
    static const struct {
        uint64_t field;
        const char *name, *usual;
    } names[] = {{TRAINER_UNK_PIECE, "unk_token", "<unk>"},
                 {TRAINER_BOS_PIECE, "bos_token", "<s>"},
                 {TRAINER_EOS_PIECE, "eos_token", "</s>"},
                 {TRAINER_PAD_PIECE, "pad_token", "<pad>"}};
    for (size_t i = 0; i < LS_COUNT(names); i++) {
        ls_slice text = find(trainer, names[i].field, 0).bytes;
        if (!text.data)
            text = (ls_slice){names[i].usual, strlen(names[i].usual)};
        if (!json_object_get(config, names[i].name) && ls_vocabulary_find(&self->added, text) >= 0)
            json_object_set_new(config, names[i].name, json_stringn(text.data, text.size));
    }
}

static ls_space_prefix space_prefix(ls_slice normalizer, const json_t *config)
{
    if (!find(normalizer, NORMALIZER_DUMMY_PREFIX, true).number ||
        json_is_false(json_object_get(config, "add_prefix_space")))
        return LS_PREFIX_NEVER;
    return json_is_false(json_object_get(config, "legacy")) ? LS_PREFIX_FIRST : LS_PREFIX_ALWAYS;
}

static ls_status read_model(ls_tokenizer *self, ls_slice file, json_t *config, ls_buffer *pieces,
                            ls_error *err)
{
    if (!list_pieces(file, pieces))
        return ls_fail(err, LS_ERR_CHECKPOINT, "it is not a whole SentencePiece model");
    ls_slice trainer = find(file, MODEL_TRAINER, 0).bytes;
    ls_slice normalizer = find(file, MODEL_NORMALIZER, 0).bytes;
    const char *setting = unsupported_setting(file, trainer, normalizer);
    if (setting)
        return ls_fail(err, LS_ERR_CHECKPOINT, "%s is not supported", setting);

    ls_piece_list list = {(ls_listed_piece *)pieces->data, pieces->size / sizeof *list.items};
    LS_TRY(ls_pieces_add(self, list, (ls_added_token){.normalized = true, .verbatim = true}, err));
    suggest_names(self, trainer, config);
    return ls_pieces_use_scores(self, list, space_prefix(normalizer, config), err);
}

ls_status ls_tokenizer_read_sentencepiece(ls_tokenizer *self, ls_slice file, json_t *config,
                                          ls_error *err)
{
    ls_buffer pieces = {0};
    ls_status status = read_model(self, file, config, &pieces, err);
    ls_buffer_free(&pieces);
    return status;
}
