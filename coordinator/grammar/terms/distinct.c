#include "coordinator/grammar/terms/distinct.h"

#include <jansson.h>
#include <string.h>

#include "coordinator/grammar/terms/characters.h"

typedef struct distinct {
    int32_t kind;
    term rest;    /* Of the string in progress. */
    term record;  /* Its bytes so far, the last at the head; TERM_NOTHING if they are not kept. */
    term strings; /* Those that were unused when it began. */
    term separator;
    int32_t min, max;
} distinct;

static term pack(term_store *s, distinct fields)
{
    int32_t key[sizeof(fields) / sizeof(int32_t)];
    memcpy(key, &fields, sizeof(key));
    return fields.rest ? term_intern(s, key, LS_COUNT(key)) : TERM_NOTHING;
}

static distinct unpack(const term_store *s, term t)
{
    distinct fields;
    memcpy(&fields, pool_key(&s->keys, t), sizeof(fields));
    return fields;
}

static term begin(term_store *s, term strings, term separator, int32_t min, int32_t max)
{
    return pack(s, (distinct){KIND_DISTINCT, max ? term_settle(s, strings) : TERM_NOTHING,
                              TERM_EMPTY, strings, separator, min, max});
}

/* Counts prefixes, each of which leads to a string of its own. Without \u, a string has one
 * spelling. */
static bool has_enough(term_store *s, term strings, size_t count)
{
    term escaped = TERM_SEQUENCE(s, TERM_ANYTHING, term_bytes(s, LS_SLICE("\\u")), TERM_ANYTHING);
    id_list rests = {0};
    RUN_PUSH(&s->run, &rests, term_settle(s, term_and(s, strings, term_not(s, escaped))));
    size_t found = 1;
    for (size_t i = 0; i < rests.count && found < count; i++) {
        run_spend(&s->run, 64);
        found -= !term_nullable(s, rests.at[i]);
        for (int byte = 0; byte < 256 && found < count; byte++) {
            term next = term_step(s, rests.at[i], byte);
            if (next)
                RUN_PUSH(&s->run, &rests, next);
            found += next != TERM_NOTHING;
        }
    }
    return found >= count;
}

term distinct_strings(term_store *s, term strings, term separator, int32_t min, int32_t max)
{
    return min > 1 && !has_enough(s, strings, min) ? TERM_NOTHING
                                                   : begin(s, strings, separator, min, max);
}

/* Every way to write the string that was recorded. */
static term spellings(term_store *s, term record)
{
    size_t size = 1;
    for (term t = record; term_is_cat(s, t); t = term_argument(s, t, 1))
        size++;
    run_spend(&s->run, size);
    char *text = run_alloc(&s->run, size, 1);
    for (size_t i = size; i-- > 1; record = term_argument(s, record, 1))
        text[i] = term_argument(s, term_argument(s, record, 0), 0);
    text[0] = '"';

    json_t *string = json_loadb(text, size, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    if (!string)
        run_exceed(&s->run, "memory");
    size = json_string_length(string);
    memcpy(text, json_string_value(string), size);
    json_decref(string);
    return characters_quoted(s, characters_literal(s, (ls_slice){text, size}, SPELL_JSON));
}

term distinct_step(term_store *s, term t, int byte)
{
    distinct self = unpack(s, t);
    self.rest = term_step(s, self.rest, byte);
    if (self.rest && self.record)
        self.record = term_cat(s, term_range(s, byte, byte), self.record);
    if (!term_nullable(s, self.rest))
        return pack(s, self);

    if (self.record)
        self.strings = term_and(s, self.strings, term_not(s, spellings(s, self.record)));
    term more = begin(s, self.strings, self.separator, LS_MAX(self.min - 1, 1),
                      self.max == TERM_UNBOUNDED ? self.max : self.max - 1);
    return term_or(s, term_cat(s, self.separator, more), self.min > 1 ? TERM_NOTHING : TERM_EMPTY);
}

term distinct_forgetful(term_store *s, term t)
{
    distinct self = unpack(s, t);
    self.record = TERM_NOTHING;
    return pack(s, self);
}

bool distinct_is_endless(term_store *s, term t)
{
    term opened = term_step(s, unpack(s, t).strings, '"');
    return s->facts[opened].run == TERM_RUN_MAX;
}
