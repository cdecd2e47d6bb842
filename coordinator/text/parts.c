#include "coordinator/text/parts.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "common/memory.h"

ls_status ls_tokenizer_add(ls_tokenizer *self, ls_slice content, ls_added_token token,
                           ls_error *err)
{
    if (content.size == 0)
        return LS_OK;
    token.id = ls_vocabulary_find(&self->added, content);
    if (token.id >= 0) {
        token.special |= self->added_by_id[token.id].special;
    } else {
        token.id = ls_vocabulary_find(&self->model.vocabulary, content);
        if (token.id < 0)
            token.id = LS_MAX((int32_t)self->model.vocabulary.size, self->added.pieces.count);
        LS_TRY(ls_vocabulary_add(&self->added, content, token.id, err));
    }
    if (token.id >= self->added_capacity) {
        self->added_capacity = self->added.pieces.capacity;
        self->added_by_id = ls_resize(self->added_by_id, self->added_capacity, sizeof token);
    }
    self->added_by_id[token.id] = token;
    return LS_OK;
}

void ls_tokenizer_name(ls_tokenizer *self, const char *name, int32_t id)
{
    self->named = ls_resize(self->named, self->named_count + 1, sizeof *self->named);
    self->named[self->named_count++] = (ls_named_token){.name = ls_string_copy(name), .id = id};
}

/* Working memory for ls_tokenizer_finish. */
typedef struct finisher {
    ls_steps_runner normalizer, replacer;
    ls_buffer normalized, replaced, bytes;
} finisher;

static bool is_fallback_byte(ls_slice piece)
{
    return piece.size == 6 && memcmp(piece.data, "<0x", 3) == 0 &&
           isxdigit((uint8_t)piece.data[3]) && isxdigit((uint8_t)piece.data[4]) &&
           piece.data[5] == '>';
}

/* Works out once what the token decodes to, and makes an added one findable. */
static ls_status finish_token(ls_tokenizer *self, finisher *work, int32_t id, ls_error *err)
{
    ls_slice piece = ls_strings_get(&self->added.pieces, id);
    if (piece.data) {
        ls_added_token token = self->added_by_id[id];
        if (token.normalized && !token.verbatim) {
            LS_TRY(ls_steps_rewrite(&work->normalizer, piece, &work->normalized, err));
            piece = ls_slice_of(&work->normalized);
        }
        ls_added_set_insert(token.normalized ? &self->normalized_tokens : &self->raw_tokens, piece,
                            token);
        self->traits[id] = LS_TOKEN_ADDED | (token.special ? LS_TOKEN_SPECIAL : 0);
    } else {
        piece = ls_strings_get(&self->model.vocabulary.pieces, id);
        if (!piece.data)
            return LS_OK;
    }

    LS_TRY(ls_steps_rewrite(&work->replacer, piece, &work->replaced, err));
    piece = ls_slice_of(&work->replaced);
    ls_buffer_truncate(&work->bytes, 0);
    if (self->decoder.byte_level) {
        ls_byte_level_read(piece, &work->bytes);
        piece = ls_slice_of(&work->bytes);
    } else if (self->decoder.byte_fallback && is_fallback_byte(piece)) {
        uint8_t byte = strtol(piece.data + 3, NULL, 16);
        ls_buffer_append(&work->bytes, &byte, 1);
        piece = ls_slice_of(&work->bytes);
        self->traits[id] |= LS_TOKEN_FALLBACK_BYTE;
    }
    if (self->bytes.bytes.size + piece.size > LS_PIECE_BYTES_MAX)
        return ls_fail(err, LS_ERR_CHECKPOINT, "the tokens decode to over %d bytes",
                       LS_PIECE_BYTES_MAX);
    ls_strings_set(&self->bytes, id, piece);
    return LS_OK;
}

static ls_status check_ids(const ls_tokenizer *self, const ls_buffer *ids, ls_error *err)
{
    for (size_t i = 0; i < ids->size / sizeof(int32_t); i++) {
        int32_t id = ((const int32_t *)ids->data)[i];
        if (!ls_strings_get(&self->added.pieces, id).data &&
            !ls_strings_get(&self->model.vocabulary.pieces, id).data)
            return ls_fail(err, LS_ERR_CHECKPOINT,
                           "the post_processor adds id %d, which is not in the vocabulary", id);
    }
    return LS_OK;
}

ls_status ls_tokenizer_finish(ls_tokenizer *self, ls_error *err)
{
    int32_t count = LS_MAX(self->model.vocabulary.pieces.count, self->added.pieces.count);
    if (count == 0)
        return ls_fail(err, LS_ERR_CHECKPOINT, "the vocabulary is empty");
    LS_TRY(check_ids(self, &self->before, err));
    LS_TRY(check_ids(self, &self->after, err));
    for (size_t i = 0; i < self->named_count; i++)
        self->named[i].text = ls_strings_get(&self->added.pieces, self->named[i].id).data;

    self->traits = LS_NEW(uint8_t, count);
    finisher work = {.normalizer.steps = &self->normalizer,
                     .replacer.steps = &self->decoder.replacements};
    ls_status status = LS_OK;
    for (int32_t id = 0; status == LS_OK && id < count; id++)
        status = finish_token(self, &work, id, err);
    ls_steps_runner_free(&work.normalizer);
    ls_steps_runner_free(&work.replacer);
    ls_buffer_free(&work.normalized);
    ls_buffer_free(&work.replaced);
    ls_buffer_free(&work.bytes);
    return status;
}

void ls_tokenizer_destroy(ls_tokenizer **self)
{
    ls_tokenizer *tokenizer = *self;
    if (!tokenizer)
        return;
    ls_steps_free(&tokenizer->normalizer);
    ls_steps_free(&tokenizer->pre_tokenizer);
    ls_bpe_free(&tokenizer->model);
    ls_buffer_free(&tokenizer->before);
    ls_buffer_free(&tokenizer->after);
    ls_steps_free(&tokenizer->decoder.replacements);
    ls_vocabulary_free(&tokenizer->added);
    free(tokenizer->added_by_id);
    for (size_t i = 0; i < tokenizer->named_count; i++)
        free((char *)tokenizer->named[i].name);
    free(tokenizer->named);
    ls_added_set_free(&tokenizer->raw_tokens);
    ls_added_set_free(&tokenizer->normalized_tokens);
    ls_strings_free(&tokenizer->bytes);
    free(tokenizer->traits);
    free(tokenizer);
    *self = NULL;
}
