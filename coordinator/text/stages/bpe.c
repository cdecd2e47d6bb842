/* The best-ranked pair of neighbours merges first, and the leftmost among equals. A heap makes that
 * n log n. A SentencePiece "word" is the whole text, so words are first cut wherever no merge can
 * cross, which keeps the heap in the cache and finds a length error early. */
#include "coordinator/text/stages/bpe.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/memory.h"

/* Open addressing, at most half full. */
typedef struct ls_bpe_merge {
    int32_t left, right, merged;
    uint32_t rank; /* From 1; zero when free. */
} merge;

typedef struct ls_bpe_symbol {
    int32_t id, previous, next;
    int32_t merged; /* What it makes with the next symbol, */
    uint32_t rank;  /* at this rank; zero if nothing, or if it has been merged away. */
} symbol;

/* The pair's slot, or the free one where it belongs. */
static merge *find_merge(const ls_bpe *self, int32_t left, int32_t right)
{
    for (size_t i = ((uint64_t)left << 21 | right) * 0x9E3779B97F4A7C15u >> 40;; i++) {
        merge *found = &self->merges[i & (self->merge_slots - 1)];
        if (found->rank == 0 || (found->left == left && found->right == right))
            return found;
    }
}

/* Finds the ids of the merge at this index, and notes which bytes it joins. */
static ls_status resolve_merge(ls_bpe *self, const ls_strings *merges, int32_t index,
                               ls_buffer *joined, merge *out, ls_error *err)
{
    ls_slice left = ls_strings_get(merges, 2 * index),
             right = ls_strings_get(merges, 2 * index + 1);
    ls_buffer_truncate(joined, 0);
    ls_buffer_append(joined, left.data, left.size);
    ls_buffer_append(joined, right.data, right.size);
    *out = (merge){.left = ls_vocabulary_find(&self->vocabulary, left),
                   .right = ls_vocabulary_find(&self->vocabulary, right),
                   .merged = ls_vocabulary_find(&self->vocabulary, ls_slice_of(joined))};
    if (out->left < 0 || out->right < 0 || out->merged < 0)
        return ls_fail(err, LS_ERR_CHECKPOINT,
                       "the merge of \"%s\" and \"%s\" needs a token that is not in the vocabulary",
                       left.data, right.data);
    if (left.size > 0 && right.size > 0) {
        uint8_t first = left.data[0], before = left.data[left.size - 1], after = right.data[0];
        self->joins[before][after / 8] |= 1 << after % 8;
        self->longest[first] = LS_MAX(self->longest[first], joined->size);
    }
    return LS_OK;
}

/* In two passes, so that the cache misses of the insertions overlap. */
static ls_status add_merges(ls_bpe *self, const ls_strings *merges, const uint32_t *ranks,
                            ls_error *err)
{
    int32_t count = merges->count / 2;
    merge *list = LS_NEW(merge, count);
    ls_buffer joined = {0};
    ls_status status = LS_OK;
    for (int32_t i = 0; status == LS_OK && i < count; i++) {
        status = resolve_merge(self, merges, i, &joined, &list[i], err);
        list[i].rank = ranks ? ranks[i] : (uint32_t)i + 1;
    }

    for (self->merge_slots = 2; self->merge_slots < 2 * (size_t)count;)
        self->merge_slots *= 2;
    self->merges = LS_NEW(merge, self->merge_slots);
    for (int32_t i = 0; status == LS_OK && i < count; i++)
        *find_merge(self, list[i].left, list[i].right) = list[i];
    ls_buffer_free(&joined);
    free(list);
    return status;
}

ls_status ls_bpe_prepare(ls_bpe *self, const ls_strings *merges, const uint32_t *ranks,
                         ls_error *err)
{
    const ls_vocabulary *vocabulary = &self->vocabulary;
    self->unknown_id = -1;
    if (self->unknown && self->unknown[0])
        self->unknown_id =
            ls_vocabulary_find(vocabulary, (ls_slice){self->unknown, strlen(self->unknown)});
    for (int byte = 0; byte < 256; byte++) {
        char piece[sizeof "<0x00>"];
        size_t size = snprintf(piece, sizeof piece, "<0x%02X>", byte);
        self->byte_ids[byte] = ls_vocabulary_find(vocabulary, (ls_slice){piece, size});
    }
    ls_buffer scratch = {0};
    for (int32_t code = 0; code < LS_BPE_COMMON_CODES; code++) {
        ls_buffer_truncate(&scratch, 0);
        ls_utf8_append(&scratch, code);
        self->common_ids[code] = ls_vocabulary_find(vocabulary, ls_slice_of(&scratch));
    }
    ls_buffer_free(&scratch);
    return add_merges(self, merges, ranks, err);
}

void ls_bpe_free(ls_bpe *self)
{
    ls_vocabulary_free(&self->vocabulary);
    free(self->unknown);
    free(self->merges);
}

static ls_status check_room(const ls_encoding *self, size_t count, ls_error *err)
{
    if (self->out->count - self->count_before + count > self->tokens_max)
        return ls_fail(err, LS_ERR_INPUT, "the text is over the limit of %zu tokens; shorten it",
                       self->tokens_max);
    return LS_OK;
}

ls_status ls_encoding_emit(ls_encoding *self, int32_t id, ls_error *err)
{
    LS_TRY(check_room(self, 1, err));
    ls_tokens *out = self->out;
    if (out->count == out->capacity) {
        out->capacity = LS_MAX(2 * out->capacity, 64);
        out->ids = ls_resize(out->ids, out->capacity, sizeof *out->ids);
    }
    out->ids[out->count++] = id;
    return LS_OK;
}

void ls_encoding_free(ls_encoding *self)
{
    free(self->symbols);
    free(self->heap);
}

static void heap_push(ls_encoding *self, uint64_t key)
{
    size_t at = self->heap_count++;
    for (; at > 0 && self->heap[(at - 1) / 2] > key; at = (at - 1) / 2)
        self->heap[at] = self->heap[(at - 1) / 2];
    self->heap[at] = key;
}

static uint64_t heap_pop(ls_encoding *self)
{
    uint64_t *heap = self->heap;
    size_t count = --self->heap_count, at = 0;
    uint64_t least = heap[0], last = heap[count];
    for (size_t child = 1; child < count; at = child, child = 2 * at + 1) {
        child += heap[child + 1] < heap[child]; /* heap[count] is last, which ends the loop. */
        if (last <= heap[child])
            break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return least;
}

/* Queues the merge of this symbol with the next, if there is one. */
static void offer(const ls_bpe *self, ls_encoding *encoding, int32_t at)
{
    symbol *left = &encoding->symbols[at];
    left->rank = 0;
    if ((size_t)left->next == encoding->symbol_count)
        return;
    const merge *found = find_merge(self, left->id, encoding->symbols[left->next].id);
    left->rank = found->rank;
    left->merged = found->merged;
    if (found->rank != 0)
        heap_push(encoding, (uint64_t)found->rank << 32 | at);
}

/* Merges the symbols gathered so far and emits the result. */
static ls_status merge_symbols(const ls_bpe *self, ls_encoding *encoding, ls_error *err)
{
    symbol *symbols = encoding->symbols;
    int32_t count = encoding->symbol_count;
    for (int32_t at = 0; at < count; at++)
        offer(self, encoding, at);
    while (encoding->heap_count > 0) {
        uint64_t key = heap_pop(encoding);
        int32_t at = key & INT32_MAX;
        symbol *left = &symbols[at];
        if (left->rank != key >> 32)
            continue; /* One of the pair has changed since it was queued. */
        symbol *right = &symbols[left->next];
        right->rank = 0;
        left->id = left->merged;
        left->next = right->next;
        if (left->next < count)
            symbols[left->next].previous = at;
        offer(self, encoding, at);
        if (left->previous >= 0)
            offer(self, encoding, left->previous);
    }
    encoding->symbol_count = encoding->longest = 0;
    for (int32_t at = 0; at < count; at = symbols[at].next)
        LS_TRY(ls_encoding_emit(encoding, symbols[at].id, err));
    return LS_OK;
}

static ls_status add_symbol(const ls_bpe *self, ls_encoding *encoding, int32_t id, ls_slice piece,
                            ls_error *err)
{
    uint8_t first = piece.data[0];
    if (encoding->symbol_count > 0 &&
        !(self->joins[encoding->last_byte][first / 8] >> first % 8 & 1))
        LS_TRY(merge_symbols(self, encoding, err));
    encoding->last_byte = piece.data[piece.size - 1];
    encoding->longest = LS_MAX(encoding->longest, self->longest[first]);

    int32_t at = encoding->symbol_count++;
    if ((size_t)at == encoding->symbol_capacity) {
        LS_TRY(check_room(encoding, at / LS_MAX(encoding->longest, 1), err));
        size_t capacity = encoding->symbol_capacity = LS_MAX(2 * encoding->symbol_capacity, 64);
        encoding->symbols = ls_resize(encoding->symbols, capacity, sizeof(symbol));
        /* A merge takes one entry and queues two at most. */
        encoding->heap = ls_resize(encoding->heap, 2 * capacity, sizeof *encoding->heap);
    }
    encoding->symbols[at] = (symbol){.id = id, .previous = at - 1, .next = at + 1};
    return LS_OK;
}

static ls_status add_token(const ls_bpe *self, ls_encoding *encoding, int32_t id, ls_error *err)
{
    return add_symbol(self, encoding, id, ls_strings_get(&self->vocabulary.pieces, id), err);
}

static bool has_byte_tokens(const ls_bpe *self, ls_slice character)
{
    for (size_t i = 0; i < character.size; i++)
        if (self->byte_ids[(uint8_t)character.data[i]] < 0)
            return false;
    return true;
}

ls_status ls_bpe_encode(const ls_bpe *self, ls_slice word, ls_encoding *encoding, ls_error *err)
{
    int32_t id = self->ignore_merges ? ls_vocabulary_find(&self->vocabulary, word) : -1;
    if (id >= 0)
        return ls_encoding_emit(encoding, id, err);

    /* As in the reference, an unknown token that is owed comes after any byte tokens. */
    bool owes_unknown = false;
    for (size_t at = 0; at < word.size;) {
        ls_slice character = {word.data + at, ls_utf8_size(word.data[at])};
        at += character.size;
        int32_t code = ls_utf8_read(character.data);
        id = code < LS_BPE_COMMON_CODES ? self->common_ids[code]
                                        : ls_vocabulary_find(&self->vocabulary, character);
        if (id < 0 && self->byte_fallback && has_byte_tokens(self, character)) {
            for (size_t i = 0; i < character.size; i++)
                LS_TRY(add_token(self, encoding, self->byte_ids[(uint8_t)character.data[i]], err));
            continue;
        }
        if (id < 0 && self->unknown && self->unknown_id < 0)
            return ls_fail(err, LS_ERR_INPUT,
                           "the tokenizer has no token for U+%04X, nor its unk_token \"%s\"; "
                           "leave that character out",
                           code, self->unknown);
        if (owes_unknown && (id >= 0 || !self->fuse_unknown))
            LS_TRY(add_token(self, encoding, self->unknown_id, err));
        owes_unknown = id < 0 && self->unknown;
        if (id >= 0)
            LS_TRY(add_symbol(self, encoding, id, character, err));
    }
    if (owes_unknown)
        LS_TRY(add_token(self, encoding, self->unknown_id, err));
    return merge_symbols(self, encoding, err);
}
