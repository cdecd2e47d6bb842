/* The compiler's cache, and the lives of grammars. */
#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "coordinator/grammar/compiled.h"

enum {
    CACHE_ENTRIES = 256,
    CACHE_BYTES = 256 << 20,
    SPEC_BYTES_MAX = 4 << 20,
    SPEC_DEPTH_MAX = 32,
};

typedef struct cache_entry {
    unsigned char key[crypto_generichash_BYTES];
    ls_grammar *grammar;
} cache_entry;

struct ls_grammars {
    const ls_tokenizer *tokenizer;
    pthread_mutex_t lock;
    shared_tries *shared;                   /* NULL until the first compilation. */
    cache_entry entries[CACHE_ENTRIES + 1]; /* The last used comes first. */
    size_t count;
};

ls_grammars *ls_grammars_create(const ls_tokenizer *tokenizer)
{
    ls_grammars *self = LS_NEW(ls_grammars, 1);
    self->tokenizer = tokenizer;
    pthread_mutex_init(&self->lock, NULL);
    return self;
}

static void release_tries(shared_tries *shared)
{
    if (shared && --shared->references == 0) {
        tries_free(&shared->tries);
        free(shared);
    }
}

void ls_grammars_destroy(ls_grammars **self)
{
    if (*self) {
        for (size_t i = 0; i < (*self)->count; i++)
            ls_grammar_release(&(*self)->entries[i].grammar);
        release_tries((*self)->shared);
        pthread_mutex_destroy(&(*self)->lock);
    }
    free(*self);
    *self = NULL;
}

ls_grammar *ls_grammar_retain(ls_grammar *self)
{
    if (self)
        self->references++;
    return self;
}

void ls_grammar_release(ls_grammar **self)
{
    ls_grammar *grammar = *self;
    *self = NULL;
    if (!grammar || --grammar->references > 0)
        return;
    automaton_clear(&grammar->automaton);
    terms_free(&grammar->store);
    release_tries(grammar->shared);
    pthread_mutex_destroy(&grammar->lock);
    free(grammar);
}

static int append_dump(const char *bytes, size_t size, void *buffer)
{
    if (((ls_buffer *)buffer)->size + size > SPEC_BYTES_MAX)
        return -1;
    ls_buffer_append(buffer, bytes, size);
    return 0;
}

/* Writes bytes that no other spec gives. False if it is too large. */
static bool serialize(const ls_grammar_spec *spec, int depth, ls_buffer *out)
{
    int64_t spaces = spec->whitespace ? (int64_t)strlen(spec->whitespace) : -1;
    int64_t fields[] = {spec->kind, spec->size, spec->count, spec->min, spec->max, spaces};
    if (depth > SPEC_DEPTH_MAX || append_dump((const char *)fields, sizeof(fields), out) ||
        (spec->size && append_dump(spec->text, spec->size, out)) ||
        (spaces > 0 && append_dump(spec->whitespace, spaces, out)) ||
        (spec->schema &&
         json_dump_callback(spec->schema, append_dump, out, JSON_COMPACT | JSON_ENCODE_ANY)))
        return false;
    ls_buffer_append(out, "", 1);
    for (size_t i = 0; i < spec->count; i++)
        if (!serialize(&spec->parts[i], depth + 1, out))
            return false;
    return true;
}

/* Moves the entry with this key to the front, or puts the new one there if it has a grammar.
 * Returns a reference to the grammar of the key, or NULL. */
static ls_grammar *use_entry(ls_grammars *self, cache_entry entry)
{
    pthread_mutex_lock(&self->lock);
    size_t at = 0;
    while (at < self->count && memcmp(self->entries[at].key, entry.key, sizeof(entry.key)) != 0)
        at++;
    if (at < self->count)
        entry = self->entries[at];
    else if (ls_grammar_retain(entry.grammar))
        self->count++;
    if (ls_grammar_retain(entry.grammar)) {
        memmove(self->entries + 1, self->entries, at * sizeof(entry));
        self->entries[0] = entry;
    }

    /* Grammars grow as they are used, so they are weighed each time. */
    size_t kept = 0;
    for (size_t bytes = 0; kept < LS_MIN(self->count, CACHE_ENTRIES); kept++)
        if ((bytes += self->entries[kept].grammar->bytes) > CACHE_BYTES)
            break;
    while (self->count > kept)
        ls_grammar_release(&self->entries[--self->count].grammar);
    pthread_mutex_unlock(&self->lock);
    return entry.grammar; // NOLINT(clang-analyzer-unix.Malloc): it was retained above.
}

static shared_tries *retain_tries(ls_grammars *self)
{
    pthread_mutex_lock(&self->lock);
    if (!self->shared) {
        self->shared = LS_NEW(shared_tries, 1);
        self->shared->references = 1;
        tries_build(&self->shared->tries, self->tokenizer);
    }
    self->shared->references++;
    pthread_mutex_unlock(&self->lock);
    return self->shared;
}

ls_status ls_grammar_compile(ls_grammars *self, const ls_grammar_spec *spec, ls_grammar **out,
                             ls_error *err)
{
    *out = NULL;
    cache_entry entry = {0};
    ls_buffer bytes = {0};
    bool fits = serialize(spec, 0, &bytes);
    if (fits)
        crypto_generichash(entry.key, sizeof(entry.key), (const unsigned char *)bytes.data,
                           bytes.size, NULL, 0);
    ls_buffer_free(&bytes);
    if (!fits)
        return ls_fail(err, LS_ERR_INPUT, "it is larger than the limit of %d MiB; shorten it",
                       SPEC_BYTES_MAX >> 20);
    if ((*out = use_entry(self, entry)))
        return LS_OK;

    ls_grammar *grammar = entry.grammar = LS_NEW(ls_grammar, 1);
    grammar->references = 1;
    grammar->shared = retain_tries(self);
    grammar->automaton = (automaton){.store = &grammar->store, .tries = &grammar->shared->tries};
    pthread_mutex_init(&grammar->lock, NULL);
    ls_status status = grammar_build(grammar, spec, err);
    if (status == LS_OK)
        *out = use_entry(self, entry);
    ls_grammar_release(&grammar);
    return status;
}
