/* What is known of a term, from what is known of its parts. */
#include <string.h>

#include "coordinator/grammar/terms/terms.h"

static void add_bytes(byte_set *set, int low, int high)
{
    for (int byte = low; byte <= high && byte < 256; byte++)
        set->words[byte >> 6] |= (uint64_t)1 << (byte & 63);
}

static bool is_empty(const byte_set *set)
{
    return !(set->words[0] | set->words[1] | set->words[2] | set->words[3]);
}

static int32_t length_of(int64_t length)
{
    return LS_MIN(length, TERM_NEVER - 1);
}

static void contain(term_facts *f, const term_facts *part)
{
    f->finite &= part->finite;
    f->unsettled |= part->unsettled;
    f->has_rules |= part->has_rules;
}

/* The part may come first. */
static void start_with(term_facts *f, const term_facts *part)
{
    for (int i = 0; i < 4; i++) {
        f->first.words[i] |= part->first.words[i];
        f->cuts.words[i] |= part->cuts.words[i];
    }
    f->run = LS_MAX(f->run, part->run);
    contain(f, part);
}

static void describe_cat(term_facts *f, const term_facts *head, const term_facts *tail)
{
    start_with(f, head);
    if (head->shortest == 0)
        start_with(f, tail);
    contain(f, tail);
    if (head->shortest != TERM_NEVER && tail->shortest != TERM_NEVER)
        f->shortest = length_of((int64_t)head->shortest + tail->shortest);
}

static void describe_repeat(term_facts *f, const term_facts *part, int32_t min, int32_t max)
{
    start_with(f, part);
    f->finite &= max != TERM_UNBOUNDED;
    if (min == 0 || part->shortest != TERM_NEVER)
        f->shortest = length_of((int64_t)part->shortest * min);
    if (part->wide)
        f->run = max == TERM_UNBOUNDED ? TERM_RUN_MAX : LS_MAX(f->run, LS_MIN(max, 1 << 15));
}

static void describe_and(const term_store *s, term_facts *f, const term *parts, int32_t count)
{
    add_bytes(&f->first, 0, 255);
    f->shortest = 0;
    f->finite = false;
    f->unsettled = true;
    int32_t endless = 0, cofinite = 0;
    for (int32_t i = 0; i < count; i++) {
        const term_facts *part = &s->facts[parts[i]];
        for (int word = 0; word < 4; word++) {
            f->first.words[word] &= part->first.words[word];
            f->cuts.words[word] |= part->cuts.words[word];
        }
        f->shortest = LS_MAX(f->shortest, part->shortest);
        f->finite |= part->finite;
        endless += part->run == TERM_RUN_MAX;
        cofinite +=
            term_kind_of(s, parts[i]) == KIND_NOT && s->facts[term_argument(s, parts[i], 0)].finite;
    }
    /* As with the name of a property that is none of the declared ones. */
    if (endless == 1 && cofinite == count - 1)
        f->run = TERM_RUN_MAX;
}

static void describe_remainder(term_facts *f, const int32_t *arguments)
{
    add_bytes(&f->first, '-', '.');
    add_bytes(&f->first, '0', '9');
    add_bytes(&f->cuts, '-', '9' + 1);
    int64_t remainder = arguments[1];
    for (int32_t place = 0; place < arguments[2]; place++)
        remainder = remainder * 10 % arguments[0];
    f->shortest = remainder != 0;
    f->finite = false;
    f->unsettled = true;
}

static void describe(const term_store *s, term t, term_facts *f)
{
    const int32_t *arguments = pool_key(&s->keys, t) + 1;
    const term_facts *all = s->facts;
    int32_t count = term_arity(s, t);
    switch (term_kind_of(s, t)) {
    case KIND_RANGE:
        add_bytes(&f->first, arguments[0], arguments[1]);
        add_bytes(&f->cuts, arguments[0], arguments[0]);
        add_bytes(&f->cuts, arguments[1] + 1, arguments[1] + 1);
        f->shortest = 1;
        break;
    case KIND_CAT:
        if (count)
            describe_cat(f, &all[arguments[0]], &all[arguments[1]]);
        else
            f->shortest = 0;
        break;
    case KIND_OR:
        for (int32_t i = 0; i < count; i++) {
            start_with(f, &all[arguments[i]]);
            f->shortest = LS_MIN(f->shortest, all[arguments[i]].shortest);
            f->wide |= all[arguments[i]].wide;
        }
        break;
    case KIND_AND:
        describe_and(s, f, arguments, count);
        break;
    case KIND_NOT:
        add_bytes(&f->first, 0, 255);
        f->cuts = all[arguments[0]].cuts;
        f->shortest = all[arguments[0]].shortest == 0;
        f->finite = false;
        f->unsettled = true;
        break;
    case KIND_REPEAT:
        describe_repeat(f, &all[arguments[0]], arguments[1], arguments[2]);
        break;
    case KIND_RULE: {
        const term_facts *body = &all[s->bodies.at[arguments[0]]];
        start_with(f, body);
        f->shortest = body->shortest;
        f->wide |= body->wide;
        f->finite = false;
        f->has_rules = true;
        break;
    }
    case KIND_NONEMPTY:
        start_with(f, &all[arguments[0]]);
        f->shortest = LS_MAX(all[arguments[0]].shortest, 1);
        break;
    case KIND_SETTLED:
        start_with(f, &all[arguments[0]]);
        f->shortest = all[arguments[0]].shortest;
        f->unsettled = false;
        break;
    case KIND_REMAINDER:
        describe_remainder(f, arguments);
        break;
    case KIND_DISTINCT: /* It records every byte, so no two step alike. */
        start_with(f, &all[arguments[0]]);
        add_bytes(&f->cuts, 0, 255);
        f->shortest = all[arguments[0]].shortest;
        f->finite = false;
        break;
    }
}

bool term_describe(term_store *s, term t)
{
    term_facts *old = &s->facts[t];
    term_facts f = {.shortest = TERM_NEVER, .finite = true, .wide = old->wide, .mark = old->mark};
    describe(s, t, &f);
    if (f.shortest == TERM_NEVER || (f.shortest > 0 && is_empty(&f.first))) {
        f.shortest = TERM_NEVER;
        f.first = (byte_set){0};
        f.run = 0;
    }
    bool changed = f.shortest != old->shortest || f.run != old->run || f.wide != old->wide ||
                   memcmp(&f.first, &old->first, sizeof(byte_set)) != 0 ||
                   memcmp(&f.cuts, &old->cuts, sizeof(byte_set)) != 0;
    *old = f;
    return changed;
}
