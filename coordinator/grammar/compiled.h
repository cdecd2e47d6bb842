/* coordinator/grammar/compiled.h: what a compiled grammar is made of. Its language never changes,
 * but it keeps what its matchers work out, under its lock, until that grows too large. */
#pragma once
#include <pthread.h>
#include <stdatomic.h>

#include "coordinator/grammar/grammar.h"
#include "coordinator/grammar/masks/automaton.h"

enum {
    GRAMMAR_COMPILE_STEPS = 20 << 20,
    GRAMMAR_COMPILE_BYTES = 64 << 20,
    GRAMMAR_TOKEN_STEPS = 2 << 20,
    GRAMMAR_REPLAY_STEPS = 20000,     /* What each token earns toward following the text again. */
    GRAMMAR_LEARNED_BYTES = 32 << 20, /* Beyond this, what was worked out is forgotten. */
};

/* Tries that a compiler and its grammars hold. */
typedef struct shared_tries {
    atomic_int references;
    token_tries tries;
} shared_tries;

struct ls_grammar {
    atomic_int references;
    atomic_size_t bytes; /* For the cache, which does not take the lock. */
    shared_tries *shared;
    term start;
    bool matches_empty;
    size_t compiled_terms, compiled_bytes;

    pthread_mutex_t lock;
    term_store store;
    automaton automaton;
    uint64_t epoch; /* Counts the times that it forgot, which voids the terms of its matchers. */
};

/* spec.c: fills in the store, the start and the sizes. */
ls_status grammar_build(ls_grammar *self, const ls_grammar_spec *spec, ls_error *err);
