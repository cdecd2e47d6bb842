/* coordinator/grammar/terms/terms.h: languages of bytes, as expressions that are stored once each.
 *
 * Every kind of spec becomes one term. A matcher's state is a term too: what may still follow,
 * which is the derivative of the grammar by the text so far. Rules make terms recursive, and then a
 * state reads as a stack: what is being matched, followed by what comes after it.
 *
 * A term is settled if stepping it gives TERM_NOTHING whenever no text can follow, so that there
 * are no dead ends. Only intersections and complements are not: pass them through term_settle
 * before they join a grammar. They must hold no rules. Everything here runs inside a run. */
#pragma once
#include "coordinator/grammar/terms/pool.h"
#include "coordinator/grammar/terms/run.h"
#include "coordinator/text/unicode/unicode.h"

typedef int32_t term;

enum {
    TERM_NOTHING,  /* Matches no text. */
    TERM_EMPTY,    /* Matches "". */
    TERM_ANYTHING, /* Matches any bytes. */
};

enum {
    TERM_UNBOUNDED = -1,
    TERM_NEVER = INT32_MAX, /* The `shortest` of a term that matches nothing. */
    TERM_RUN_MAX = UINT16_MAX,
};

/* With their arguments. */
typedef enum term_kind {
    KIND_RANGE,     /* lowest byte, highest byte */
    KIND_CAT,       /* head, tail; none for TERM_EMPTY */
    KIND_OR,        /* parts, sorted */
    KIND_AND,       /* parts, sorted */
    KIND_NOT,       /* part */
    KIND_REPEAT,    /* part, min, max */
    KIND_RULE,      /* index */
    KIND_NONEMPTY,  /* part: the same, without "" */
    KIND_SETTLED,   /* part, which is known to match something */
    KIND_REMAINDER, /* see term_multiple */
    KIND_DISTINCT,  /* see distinct.h */
} term_kind;

typedef struct byte_set {
    uint64_t words[4];
} byte_set;

typedef struct term_facts {
    byte_set first;   /* Holds every byte that may come first. */
    byte_set cuts;    /* The bytes that may step differently from the byte below them. */
    int32_t shortest; /* A lower bound on the length; 0 exactly if it matches "". */
    int32_t mark;     /* For whichever search is running. */
    int32_t state;    /* Its row in the automaton, or 0. */
    uint16_t run;     /* Any so many plain characters (see characters.h) may come first. */
    bool wide : 1;    /* It matches every single plain character. */
    bool finite : 1;  /* It is known to match finitely many texts. */
    bool unsettled : 1, has_rules : 1;
    bool alive : 1, dead : 1; /* What searches have proved of an unsettled term. */
} term_facts;

typedef struct term_store {
    grammar_run run;
    key_pool keys; /* By term: its kind, then its arguments. */
    term_facts *facts;
    size_t facts_capacity;
    int_vector bodies; /* By rule. */
    int_vector stack;  /* The parts of terms that are being built. */
    struct known_step *steps;
    size_t step_count, step_slots;
    int32_t marks; /* The last value that a search put in `mark`. */
    size_t bytes_max;
} term_store;

/* Inside a run, on a zeroed store. */
void terms_start(term_store *s, size_t bytes_max);
void terms_free(term_store *s);
size_t terms_bytes(const term_store *s);

/* Forgets all but the first terms, and every step and state. */
void terms_truncate(term_store *s, size_t count);

LS_PORTABLE bool byte_set_has(const byte_set *set, int byte)
{
    return set->words[byte >> 6] >> (byte & 63) & 1;
}

LS_PORTABLE term_kind term_kind_of(const term_store *s, term t)
{
    return (term_kind)pool_key(&s->keys, t)[0];
}

LS_PORTABLE int32_t term_arity(const term_store *s, term t)
{
    return pool_key_size(&s->keys, t) - 1;
}

LS_PORTABLE int32_t term_argument(const term_store *s, term t, int32_t index)
{
    return pool_key(&s->keys, t)[index + 1];
}

LS_PORTABLE bool term_is_cat(const term_store *s, term t)
{
    return t != TERM_EMPTY && term_kind_of(s, t) == KIND_CAT;
}

LS_PORTABLE bool term_nullable(const term_store *s, term t)
{
    return s->facts[t].shortest == 0;
}

/* The term with this kind and these arguments, as they are. */
term term_intern(term_store *s, const int32_t *key, size_t size);
#define TERM_MAKE(s, ...)                                                                          \
    term_intern(s, (const int32_t[]){__VA_ARGS__}, LS_COUNT(((const int32_t[]){__VA_ARGS__})))

/* Works out the term's facts from those of its parts. True if they changed. */
bool term_describe(term_store *s, term t);

term term_range(term_store *s, int low, int high);
term term_bytes(term_store *s, ls_slice bytes);
term term_cat(term_store *s, term head, term tail);
term term_repeat(term_store *s, term part, int32_t min, int32_t max);
term term_not(term_store *s, term part);
term term_or(term_store *s, term a, term b);
term term_and(term_store *s, term a, term b);
term term_sequence(term_store *s, const term *parts, size_t count);
term term_any_of(term_store *s, const term *parts, size_t count);
#define TERM_SEQUENCE(s, ...)                                                                      \
    term_sequence(s, (const term[]){__VA_ARGS__}, LS_COUNT(((const term[]){__VA_ARGS__})))

/* Pops the stack down to `base`, and returns the KIND_OR or KIND_AND of what was there. */
term term_gather(term_store *s, term_kind kind, size_t base);

/* What is left of a repetition after one round. */
term term_repeat_rest(term_store *s, term repetition);

/* Decimal numbers that, times 10 to the `places`, are multiples of the modulus. It does not check
 * their syntax, and is unsettled. */
term term_multiple(term_store *s, int32_t modulus, int32_t places);

/* step.c */

/* What may follow the byte. */
term term_step(term_store *s, term t, int byte);

/* The bytes around this one that step as it does. */
ls_range term_alike(const term_store *s, term t, int byte);

/* Whether it matches some text. It must hold no rules. */
bool term_is_alive(term_store *s, term t);
term term_settle(term_store *s, term t);

/* rules.c */

/* A rule that matches nothing until it is defined. */
term term_rule(term_store *s);
void term_define(term_store *s, term rule, term body);

/* Once rules are defined, and before any term that holds them is stepped. */
void terms_link(term_store *s);

/* After linking: rewrites the rules that can start with themselves, and links again. */
void terms_remove_left_recursion(term_store *s);
