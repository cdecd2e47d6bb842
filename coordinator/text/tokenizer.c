/* A text goes through the reference's stages: added tokens, the normalizer, normalized added
 * tokens, the pre-tokenizer and the model. Each hands its pieces to the next as it finds them. */
#include "coordinator/text/tokenizer.h"

#include <string.h>

#include "coordinator/text/detokenizer.h"
#include "coordinator/text/parts.h"

typedef struct encoder {
    const ls_tokenizer *tokenizer;
    ls_steps_runner normalizer, pre_tokenizer;
    ls_encoding encoding;
} encoder;

/* Emits the set's tokens, and sends the text between them down the runner's chain. */
static ls_status split_at_added(encoder *self, const ls_added_set *set, ls_piece piece,
                                ls_steps_runner *runner, ls_error *err)
{
    for (ls_added_search search = {.set = set, .text = piece.text};
         ls_added_search_next(&search);) {
        ls_piece gap = {ls_slice_part(piece.text, search.gap_start, search.gap_end),
                        piece.first && search.gap_start == 0};
        LS_TRY(ls_steps_run(runner, gap, err));
        if (search.id >= 0)
            LS_TRY(ls_encoding_emit(&self->encoding, search.id, err));
    }
    return LS_OK;
}

static ls_status receive_normalized(void *context, ls_piece piece, ls_error *err)
{
    encoder *self = context;
    return split_at_added(self, &self->tokenizer->normalized_tokens, piece, &self->pre_tokenizer,
                          err);
}

static ls_status receive_word(void *context, ls_piece piece, ls_error *err)
{
    encoder *self = context;
    return ls_bpe_encode(&self->tokenizer->model, piece.text, &self->encoding, err);
}

static ls_status emit_all(encoder *self, const ls_buffer *ids, ls_error *err)
{
    for (size_t i = 0; i < ids->size / sizeof(int32_t); i++)
        LS_TRY(ls_encoding_emit(&self->encoding, ((const int32_t *)ids->data)[i], err));
    return LS_OK;
}

static ls_status encode(encoder *self, ls_slice text, bool add_special, ls_error *err)
{
    size_t valid = ls_utf8_valid_size(text);
    if (valid < text.size)
        return ls_fail(err, LS_ERR_INPUT, "the text is not UTF-8 at byte %zu; convert it to UTF-8",
                       valid);
    if (add_special)
        LS_TRY(emit_all(self, &self->tokenizer->before, err));
    LS_TRY(split_at_added(self, &self->tokenizer->raw_tokens, (ls_piece){text, true},
                          &self->normalizer, err));
    return add_special ? emit_all(self, &self->tokenizer->after, err) : LS_OK;
}

ls_status ls_tokenizer_encode(const ls_tokenizer *self, const char *text, size_t size,
                              bool add_special, size_t tokens_max, ls_tokens *out, ls_error *err)
{
    encoder state = {
        .tokenizer = self,
        .normalizer = {.steps = &self->normalizer,
                       .receive = receive_normalized,
                       .context = &state},
        .pre_tokenizer = {.steps = &self->pre_tokenizer,
                          .receive = receive_word,
                          .context = &state},
        .encoding = {.out = out, .count_before = out->count, .tokens_max = tokens_max},
    };
    ls_status status = encode(&state, (ls_slice){text, size}, add_special, err);
    if (status != LS_OK)
        out->count = state.encoding.count_before;
    ls_steps_runner_free(&state.normalizer);
    ls_steps_runner_free(&state.pre_tokenizer);
    ls_encoding_free(&state.encoding);
    return status;
}

void ls_tokenizer_decode(const ls_tokenizer *self, const int32_t *ids, size_t count,
                         bool skip_special, ls_buffer *out)
{
    ls_detokenizer *detokenizer = ls_detokenizer_create(self, NULL, 0, skip_special);
    for (size_t i = 0; i < count; i++)
        ls_detokenizer_push(detokenizer, ids[i], out);
    ls_detokenizer_flush(detokenizer, out);
    ls_detokenizer_destroy(&detokenizer);
}

int32_t ls_tokenizer_count(const ls_tokenizer *self)
{
    return self->bytes.count;
}

static const char *text_of(ls_slice slice, size_t *size)
{
    if (size)
        *size = slice.size;
    return slice.data ? slice.data : "";
}

const char *ls_tokenizer_piece(const ls_tokenizer *self, int32_t id, size_t *size)
{
    ls_slice added = ls_strings_get(&self->added.pieces, id);
    return text_of(added.data ? added : ls_strings_get(&self->model.vocabulary.pieces, id), size);
}

const char *ls_tokenizer_bytes(const ls_tokenizer *self, int32_t id, size_t *size)
{
    return text_of(ls_strings_get(&self->bytes, id), size);
}

int32_t ls_tokenizer_find(const ls_tokenizer *self, const char *piece, size_t size)
{
    int32_t id = ls_vocabulary_find(&self->added, (ls_slice){piece, size});
    return id >= 0 ? id : ls_vocabulary_find(&self->model.vocabulary, (ls_slice){piece, size});
}

bool ls_tokenizer_is_special(const ls_tokenizer *self, int32_t id)
{
    return id >= 0 && id < self->bytes.count && self->traits[id] & LS_TOKEN_SPECIAL;
}

bool ls_tokenizer_is_added(const ls_tokenizer *self, int32_t id)
{
    return id >= 0 && id < self->bytes.count && self->traits[id] & LS_TOKEN_ADDED;
}

const ls_named_token *ls_tokenizer_named_tokens(const ls_tokenizer *self, size_t *count)
{
    *count = self->named_count;
    return self->named;
}

int32_t ls_tokenizer_named_id(const ls_tokenizer *self, const char *name)
{
    for (size_t i = 0; i < self->named_count; i++)
        if (strcmp(self->named[i].name, name) == 0)
            return self->named[i].id;
    return -1;
}
