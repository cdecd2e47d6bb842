/* coordinator/grammar/terms/characters.h: sets of characters, and the bytes that spell them.
 *
 * A plain character is any but a control character, DEL, `"` and `\`. Most of a vocabulary is
 * plain, and most free text allows all of that, which masks make use of. */
#pragma once
#include "coordinator/grammar/terms/terms.h"

enum {
    CHARACTER_MAX = 0x10FFFF
};

typedef enum spelling {
    SPELL_UTF8,
    /* Inside a JSON string. Printable ASCII has one spelling; the rest may also be escaped. */
    SPELL_JSON,
} spelling;

/* In scratch memory. {0} is empty. Ranges may overlap, and come in any order. */
typedef struct character_set {
    struct character_range {
        int32_t first, last;
    } * at;
    size_t count;
} character_set;

LS_PORTABLE bool character_is_plain(int32_t code)
{
    return code >= ' ' && code != '"' && code != '\\' && code != 0x7F;
}

void characters_add(grammar_run *run, character_set *set, int32_t first, int32_t last);
void characters_add_set(grammar_run *run, character_set *set, character_set other);

/* The general categories whose names, as "Lu", start with the prefix. False if there are none. */
bool characters_add_category(grammar_run *run, character_set *set, const char *prefix);

/* Adds the other case of each letter. */
void characters_fold(grammar_run *run, character_set *set);

character_set characters_complement(grammar_run *run, character_set set);

/* One character of the set. Surrogates are left out. */
term characters_term(term_store *s, character_set set, spelling how);
term characters_any(term_store *s, spelling how);

/* The text, which is valid UTF-8. */
term characters_literal(term_store *s, ls_slice text, spelling how);

term characters_quoted(term_store *s, term content);
