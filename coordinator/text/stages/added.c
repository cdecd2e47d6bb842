#include "coordinator/text/stages/added.h"

#include <stdlib.h>

#include "common/memory.h"

/* Nodes are numbered from 1, so that zero is none. */
typedef struct ls_added_node {
    int32_t child, sibling;
    char byte;
    bool ends_token;
    ls_added_token token;
} node;

void ls_added_set_insert(ls_added_set *self, ls_slice spelling, ls_added_token token)
{
    if (spelling.size == 0)
        return;
    if (self->node_count + spelling.size >= (size_t)self->node_capacity) {
        self->node_capacity = 2 * (self->node_count + spelling.size);
        self->nodes = ls_resize(self->nodes, self->node_capacity, sizeof(node));
    }
    int32_t *link = &self->roots[(uint8_t)spelling.data[0]], last = 0;
    for (size_t i = 0; i < spelling.size; i++, link = &self->nodes[last].child) {
        while (*link && self->nodes[*link].byte != spelling.data[i])
            link = &self->nodes[*link].sibling;
        if (!*link) {
            *link = ++self->node_count;
            self->nodes[*link] = (node){.byte = spelling.data[i]};
        }
        last = *link;
    }
    self->nodes[last].ends_token = true;
    self->nodes[last].token = token;
}

void ls_added_set_free(ls_added_set *self)
{
    free(self->nodes);
    *self = (ls_added_set){0};
}

static const ls_added_token *longest_at(const ls_added_set *self, ls_slice text, size_t start,
                                        size_t *end)
{
    const ls_added_token *longest = NULL;
    int32_t index = self->roots[(uint8_t)text.data[start]];
    for (size_t at = start; index && at < text.size;) {
        const node *candidate = &self->nodes[index];
        if (candidate->byte != text.data[at]) {
            index = candidate->sibling;
            continue;
        }
        index = candidate->child;
        at++;
        if (candidate->ends_token) {
            longest = &candidate->token;
            *end = at;
        }
    }
    return longest;
}

static int32_t code_before(ls_slice text, size_t offset)
{
    return ls_utf8_read(text.data + ls_utf8_back(text.data, offset));
}

static bool touches_word(ls_slice text, size_t start, size_t end)
{
    return (start > 0 && ls_unicode_is_word(code_before(text, start))) ||
           (end < text.size && ls_unicode_is_word(ls_utf8_read(text.data + end)));
}

/* Remembers the run, as tokens made of white space may be found all along it. */
static size_t skip_spaces(ls_added_search *self, size_t at)
{
    at = LS_MAX(at, self->spaces_end);
    while (at < self->text.size && ls_unicode_is_space(ls_utf8_read(self->text.data + at)))
        at += ls_utf8_size(self->text.data[at]);
    return self->spaces_end = at;
}

bool ls_added_search_next(ls_added_search *self)
{
    ls_slice text = self->text;
    self->gap_start = self->taken;
    for (size_t at = self->searched; at < text.size;) {
        size_t start = at++, end;
        const ls_added_token *token = longest_at(self->set, text, start, &end);
        if (!token)
            continue;
        at = self->searched = end;
        if (token->single_word && touches_word(text, start, end))
            continue;
        if (token->lstrip) {
            start = LS_MAX(start, self->taken);
            while (start > self->taken && ls_unicode_is_space(code_before(text, start)))
                start = ls_utf8_back(text.data, start);
        }
        self->taken = token->rstrip ? skip_spaces(self, end) : end;
        self->gap_end = LS_MAX(start, self->gap_start);
        self->id = start < self->taken ? token->id : -1; /* The last token may have swallowed it. */
        return true;
    }
    self->gap_end = self->taken = self->searched = text.size;
    self->id = -1;
    return self->gap_start < self->gap_end;
}
