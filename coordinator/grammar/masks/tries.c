#include "coordinator/grammar/masks/tries.h"

#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "coordinator/grammar/terms/characters.h"

typedef struct entry {
    ls_slice bytes;
    int32_t token, characters;
} entry;

ls_slice tries_text(const token_tries *self, int32_t id)
{
    ls_slice text;
    text.data = ls_tokenizer_bytes(self->tokenizer, id, &text.size);
    if (ls_tokenizer_is_special(self->tokenizer, id) || text.size > TRIES_TOKEN_MAX ||
        memchr(text.data, 0xFF, text.size))
        text.size = 0;
    return text;
}

ls_slice tries_name(int32_t id, char name[TRIES_NAME_SIZE])
{
    name[0] = (char)0xFF;
    for (int i = 1; i < TRIES_NAME_SIZE; i++)
        name[i] = id >> 7 * (TRIES_NAME_SIZE - 1 - i) & 0x7F;
    return (ls_slice){name, TRIES_NAME_SIZE};
}

/* 0 if the text is not all plain. */
static int32_t count_plain(ls_slice text)
{
    if (ls_utf8_valid_size(text) != text.size)
        return 0;
    int32_t count = 0;
    for (size_t at = 0; at < text.size; at += ls_utf8_size(text.data[at]), count++)
        if (!character_is_plain((uint8_t)text.data[at]))
            return 0;
    return count;
}

static int compare_entries(const void *a, const void *b)
{
    ls_slice first = ((const entry *)a)->bytes, second = ((const entry *)b)->bytes;
    int order = memcmp(first.data, second.data, LS_MIN(first.size, second.size));
    return order ? order : (int)first.size - (int)second.size;
}

static token_trie build_trie(entry *entries, size_t count)
{
    qsort(entries, count, sizeof(entry), compare_entries);
    size_t total = 0;
    for (size_t i = 0; i < count; i++)
        total += entries[i].bytes.size;
    token_trie trie = {LS_NEW(trie_node, total), 0};

    int32_t path[TRIES_TOKEN_MAX];
    size_t depth = 0;
    for (size_t i = 0; i < count; i++) {
        ls_slice bytes = entries[i].bytes;
        size_t shared = 0;
        while (shared < depth && shared + 1 < bytes.size &&
               trie.nodes[path[shared]].byte == (uint8_t)bytes.data[shared])
            shared++;
        for (depth = shared; depth < bytes.size; depth++) {
            path[depth] = trie.count;
            trie.nodes[trie.count++] =
                (trie_node){.token = depth + 1 == bytes.size ? entries[i].token : -1,
                            .depth = depth,
                            .byte = bytes.data[depth]};
        }
        for (size_t level = 0; level < depth; level++) {
            trie_node *node = &trie.nodes[path[level]];
            node->next = trie.count;
            node->longest = LS_MAX(node->longest, LS_MIN(entries[i].characters, UINT8_MAX));
        }
    }
    trie.nodes = ls_resize(trie.nodes, trie.count, sizeof(trie_node));
    return trie;
}

static void build_slices(token_tries *self, const entry *plain, size_t count)
{
    self->slices = LS_NEW(uint32_t, (TRIES_SLICES + 1) * self->words);
    for (size_t i = 0; i < count; i++) {
        uint32_t *slice = self->slices + LS_MIN(plain[i].characters, TRIES_SLICES) * self->words;
        slice[plain[i].token / 32] |= 1u << plain[i].token % 32;
    }
    for (size_t i = self->words; i < (TRIES_SLICES + 1) * self->words; i++)
        self->slices[i] |= self->slices[i - self->words];
}

static void note_item_ender(token_tries *self, int32_t id, ls_slice text)
{
    const char *end = text.data + text.size, *at = memchr(text.data, '"', text.size);
    if (!at || !(at = memchr(at, ',', end - at)))
        return;
    self->item_enders.ids[self->item_enders.count++] = id;
    if ((at = memchr(at, '"', end - at)) && at + 1 < end &&
        count_plain((ls_slice){at + 1, end - at - 1}) == 0)
        self->item_judges.ids[self->item_judges.count++] = id;
}

void tries_build(token_tries *self, const ls_tokenizer *tokenizer)
{
    int32_t count = ls_tokenizer_count(tokenizer);
    *self = (token_tries){.tokenizer = tokenizer,
                          .words = LS_CEIL_DIV(count, 32),
                          .longest = TRIES_NAME_SIZE,
                          .added.ids = LS_NEW(int32_t, count),
                          .item_enders.ids = LS_NEW(int32_t, count),
                          .item_judges.ids = LS_NEW(int32_t, count)};
    entry *plain = LS_NEW(entry, count), *other = LS_NEW(entry, 2 * (size_t)count);
    char *names = ls_alloc(count, TRIES_NAME_SIZE);
    size_t plain_count = 0, other_count = 0;
    for (int32_t id = 0; id < count; id++) {
        if (ls_tokenizer_is_added(tokenizer, id)) {
            self->added.ids[self->added.count++] = id;
            other[other_count++] = (entry){tries_name(id, names + id * TRIES_NAME_SIZE), id, 0};
        }
        ls_slice text = tries_text(self, id);
        if (text.size == 0)
            continue;
        entry token = {text, id, count_plain(text)};
        *(token.characters ? &plain[plain_count++] : &other[other_count++]) = token;
        self->longest = LS_MAX(self->longest, (int32_t)text.size);
        note_item_ender(self, id, text);
    }
    build_slices(self, plain, plain_count);
    self->plain = build_trie(plain, plain_count);
    self->other = build_trie(other, other_count);
    free(plain);
    free(other);
    free(names);
}

void tries_free(token_tries *self)
{
    free(self->plain.nodes);
    free(self->other.nodes);
    free(self->slices);
    free(self->added.ids);
    free(self->item_enders.ids);
    free(self->item_judges.ids);
}
