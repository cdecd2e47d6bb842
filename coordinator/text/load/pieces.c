#include "coordinator/text/load/pieces.h"

#include <math.h>
#include <stdlib.h>

#include "common/memory.h"

#define SPACE LS_SLICE(" ")
#define MARK LS_SLICE("\xE2\x96\x81") /* U+2581, which stands for a space. */

enum {
    PIECE_SIZE_MAX = 1024 /* Finding a piece's merges takes the square of its size. */
};

static ls_status add_piece(ls_vocabulary *vocabulary, ls_slice text, int32_t id, ls_error *err)
{
    if (text.size > PIECE_SIZE_MAX || ls_utf8_valid_size(text) < text.size)
        return ls_fail(err, LS_ERR_CHECKPOINT, "token %d is not UTF-8 of up to %d bytes", id,
                       PIECE_SIZE_MAX);
    if (ls_vocabulary_find(vocabulary, text) < 0)
        return ls_vocabulary_add(vocabulary, text, id, err);
    ls_strings_set(&vocabulary->pieces, id, text); /* A repeat can only be decoded. */
    return LS_OK;
}

ls_status ls_pieces_add(ls_tokenizer *self, ls_piece_list list, ls_added_token defined,
                        ls_error *err)
{
    if (list.count > LS_VOCABULARY_IDS_MAX)
        return ls_fail(err, LS_ERR_CHECKPOINT, "there are over %d tokens", LS_VOCABULARY_IDS_MAX);
    for (int32_t id = 0; id < (int32_t)list.count; id++) {
        ls_listed_piece piece = list.items[id];
        if (piece.text.size > 0)
            LS_TRY(add_piece(&self->model.vocabulary, piece.text, id, err));
        if (piece.kind == LS_PIECE_CONTROL || piece.kind == LS_PIECE_UNKNOWN)
            LS_TRY(ls_tokenizer_add(self, piece.text, (ls_added_token){.special = true}, err));
        else if (piece.kind == LS_PIECE_USER_DEFINED)
            LS_TRY(ls_tokenizer_add(self, piece.text, defined, err));
    }
    return LS_OK;
}

static int compare_scores(const void *left, const void *right)
{
    float a = ((const ls_listed_piece *)left)->score, b = ((const ls_listed_piece *)right)->score;
    return (a < b) - (a > b);
}

/* The pieces that merging may make, best first. Release the items with free(). */
static ls_piece_list sort_by_score(ls_piece_list list)
{
    ls_piece_list sorted = {LS_NEW(ls_listed_piece, list.count), 0};
    for (size_t id = 0; id < list.count; id++) {
        ls_listed_piece piece = list.items[id];
        if ((piece.kind == LS_PIECE_NORMAL || piece.kind == LS_PIECE_USER_DEFINED) &&
            piece.text.size > 0 && !isnan(piece.score))
            sorted.items[sorted.count++] = piece;
    }
    qsort(sorted.items, sorted.count, sizeof *sorted.items, compare_scores);
    return sorted;
}

/* Any two tokens that spell a third merge into it, at a rank that equal scores share. */
static ls_status add_merges(const ls_vocabulary *vocabulary, ls_slice text, uint32_t rank,
                            ls_strings *merges, ls_buffer *ranks, ls_error *err)
{
    for (size_t at = ls_utf8_size(text.data[0]); at < text.size;
         at += ls_utf8_size(text.data[at])) {
        ls_slice left = ls_slice_part(text, 0, at), right = ls_slice_part(text, at, text.size);
        if (ls_vocabulary_find(vocabulary, left) < 0 || ls_vocabulary_find(vocabulary, right) < 0)
            continue;
        if (merges->count >= 2 * LS_MERGES_MAX || merges->bytes.size > LS_PIECE_BYTES_MAX)
            return ls_fail(err, LS_ERR_CHECKPOINT, "the tokens merge in too many ways");
        ls_strings_set(merges, merges->count, left);
        ls_strings_set(merges, merges->count, right);
        ls_buffer_append(ranks, &rank, sizeof rank);
    }
    return LS_OK;
}

static ls_status prepare_model(ls_bpe *model, ls_piece_list list, ls_error *err)
{
    model->byte_fallback = model->fuse_unknown = true;
    for (size_t id = 0; id < list.count && !model->unknown; id++) {
        ls_slice text = list.items[id].text;
        if (list.items[id].kind == LS_PIECE_UNKNOWN && text.size > 0)
            model->unknown = ls_string_format("%.*s", (int)text.size, text.data);
    }

    ls_piece_list sorted = sort_by_score(list);
    ls_strings merges = {0};
    ls_buffer ranks = {0};
    ls_status status = LS_OK;
    for (uint32_t i = 0, rank = 1; status == LS_OK && i < sorted.count; i++) {
        rank += i > 0 && sorted.items[i].score != sorted.items[i - 1].score;
        status = add_merges(&model->vocabulary, sorted.items[i].text, rank, &merges, &ranks, err);
    }
    if (status == LS_OK)
        status = ls_bpe_prepare(model, &merges, (const uint32_t *)ranks.data, err);
    ls_buffer_free(&ranks);
    ls_strings_free(&merges);
    free(sorted.items);
    return status;
}

static ls_step substitution(ls_slice from, ls_slice to)
{
    return (ls_step){.kind = LS_STEP_REPLACE, .pattern = from, .literal = true, .text = to};
}

ls_status ls_pieces_use_scores(ls_tokenizer *self, ls_piece_list list, ls_space_prefix prefix,
                               ls_error *err)
{
    LS_TRY(ls_steps_add(&self->normalizer, substitution(SPACE, MARK), err));
    if (prefix != LS_PREFIX_NEVER) {
        ls_step_kind kind = prefix == LS_PREFIX_FIRST ? LS_STEP_ENSURE_FIRST : LS_STEP_PREPEND;
        LS_TRY(ls_steps_add(&self->normalizer, (ls_step){.kind = kind, .text = MARK}, err));
        self->decoder.strip = ' ';
        self->decoder.strip_count = 1;
    }
    self->decoder.byte_fallback = true;
    LS_TRY(ls_steps_add(&self->decoder.replacements, substitution(MARK, SPACE), err));
    return prepare_model(&self->model, list, err);
}

void ls_tokenizer_surround(ls_tokenizer *self, bool add_bos, bool add_eos)
{
    int32_t bos = ls_tokenizer_named_id(self, "bos_token");
    int32_t eos = ls_tokenizer_named_id(self, "eos_token");
    if (add_bos && bos >= 0)
        ls_buffer_append(&self->before, &bos, sizeof bos);
    if (add_eos && eos >= 0)
        ls_buffer_append(&self->after, &eos, sizeof eos);
}
