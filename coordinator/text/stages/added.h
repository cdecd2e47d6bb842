/* coordinator/text/stages/added.h: added tokens, which are found in a text before the rest of it is
 * split and merged. */
#pragma once
#include "coordinator/text/unicode/unicode.h"

typedef struct ls_added_token {
    int32_t id;
    bool special;        /* Decoding may skip it. */
    bool normalized;     /* It is looked for after normalizing, and normalized itself, */
    bool verbatim;       /* unless this says that it already is. */
    bool single_word;    /* It does not count inside a word. */
    bool lstrip, rstrip; /* It swallows the white space on that side. */
} ls_added_token;

/* A trie of tokens. {0} is empty. */
typedef struct ls_added_set {
    int32_t roots[256];
    struct ls_added_node *nodes;
    int32_t node_count, node_capacity;
} ls_added_set;

void ls_added_set_insert(ls_added_set *self, ls_slice spelling, ls_added_token token);
void ls_added_set_free(ls_added_set *self);

/* Walks through a text. Start with the first two fields set. */
typedef struct ls_added_search {
    const ls_added_set *set;
    ls_slice text;
    size_t gap_start, gap_end; /* The ordinary text before the token, which may be empty. */
    int32_t id;                /* -1 where only a gap was found. */
    size_t taken, searched, spaces_end;
} ls_added_search;

/* Finds the next gap and token: the leftmost, then the longest. False at the end of the text. */
bool ls_added_search_next(ls_added_search *self);
