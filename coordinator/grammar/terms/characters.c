#include "coordinator/grammar/terms/characters.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

void characters_add(grammar_run *run, character_set *set, int32_t first, int32_t last)
{
    run_spend(run, 1);
    if (first <= last)
        RUN_PUSH(run, set, (struct character_range){first, last});
}

void characters_add_set(grammar_run *run, character_set *set, character_set other)
{
    for (size_t i = 0; i < other.count; i++)
        characters_add(run, set, other.at[i].first, other.at[i].last);
}

/* Where each run of one category starts. Unicode 16 has about 4,100. */
static int32_t category_starts[8192];
static size_t category_count;

static void find_categories(void)
{
    for (int32_t code = 0, last = -1; code <= CHARACTER_MAX; code++) {
        int32_t category = utf8proc_category(code);
        if (category != last && category_count + 1 < LS_COUNT(category_starts))
            category_starts[category_count++] = code;
        last = category;
    }
    category_starts[category_count] = CHARACTER_MAX + 1;
}

bool characters_add_category(grammar_run *run, character_set *set, const char *prefix)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_categories);
    run_spend(run, category_count / 4);
    size_t before = set->count;
    for (size_t i = 0; i < category_count; i++)
        if (strncmp(utf8proc_category_string(category_starts[i]), prefix, strlen(prefix)) == 0)
            characters_add(run, set, category_starts[i], category_starts[i + 1] - 1);
    return set->count > before;
}

void characters_fold(grammar_run *run, character_set *set)
{
    enum {
        LAST_CASED = 0x1E943
    };
    for (size_t i = 0, count = set->count; i < count; i++) {
        struct character_range range = set->at[i];
        for (int32_t code = range.first; code <= LS_MIN(range.last, LAST_CASED); code++) {
            run_spend(run, code % 4 == 0);
            /* Dialects disagree on the letters that do not map back, as the long s. */
            int32_t lower = utf8proc_tolower(code), upper = utf8proc_toupper(code);
            int32_t other = lower != code ? lower : upper;
            int32_t back = lower != code ? utf8proc_toupper(other) : utf8proc_tolower(other);
            if (back == code && (other < range.first || other > range.last))
                characters_add(run, set, other, other);
        }
    }
}

static int compare_ranges(const void *a, const void *b)
{
    return ((const struct character_range *)a)->first - ((const struct character_range *)b)->first;
}

/* The result is in order, and its ranges do not touch. */
character_set characters_complement(grammar_run *run, character_set set)
{
    run_spend(run, set.count);
    if (set.count > 1)
        qsort(set.at, set.count, sizeof(*set.at), compare_ranges);
    character_set gaps = {0};
    int32_t next = 0;
    for (size_t i = 0; i < set.count; i++) {
        characters_add(run, &gaps, next, set.at[i].first - 1);
        next = LS_MAX(next, set.at[i].last + 1);
    }
    characters_add(run, &gaps, next, CHARACTER_MAX);
    return gaps;
}

/* A way to write numbers as digits of so many bits. */
typedef enum notation {
    UTF8_DIGITS,
    HEX_DIGITS,
    SURROGATE_DIGITS, /* Two digits of ten bits, each written as an escape. */
} notation;

static const int digit_bits[] = {6, 4, 10};

static term spell(term_store *s, notation how, int lead, int count, int32_t first, int32_t last);

static term spell_escape(term_store *s, int32_t first, int32_t last)
{
    return term_cat(s, term_bytes(s, LS_SLICE("\\u")), spell(s, HEX_DIGITS, 0, 4, first, last));
}

static term spell_digit(term_store *s, notation how, int lead, int32_t first, int32_t last)
{
    if (how == UTF8_DIGITS)
        return term_range(s, lead + first, lead + last);
    if (how == SURROGATE_DIGITS)
        return spell_escape(s, lead + first, lead + last);
    term t = first < 10 ? term_range(s, '0' + first, '0' + LS_MIN(last, 9)) : TERM_NOTHING;
    for (const char *ten = "aA"; last >= 10 && *ten; ten++)
        t = term_or(s, t, term_range(s, *ten + LS_MAX(first, 10) - 10, *ten + last - 10));
    return t;
}

/* The numbers from first to last in `count` digits. `lead` is added to the first digit. */
static term spell(term_store *s, notation how, int lead, int count, int32_t first, int32_t last)
{
    if (first > last)
        return TERM_NOTHING;
    if (count == 1)
        return spell_digit(s, how, lead, first, last);
    int shift = digit_bits[how] * (count - 1), follower = how == UTF8_DIGITS ? 0x80 : 0xDC00;
    int32_t all = (1 << shift) - 1;
    term t = TERM_NOTHING;
    while (first <= last) {
        bool whole = (first & all) == 0 && last - first >= all;
        int32_t end = whole ? ((last + 1) & ~all) - 1 : LS_MIN(first | all, last);
        term rest = spell(s, how, follower, count - 1, first & all, end & all);
        t = term_or(s, t,
                    term_cat(s, spell_digit(s, how, lead, first >> shift, end >> shift), rest));
        first = end + 1;
    }
    return t;
}

static void push_spellings(term_store *s, int32_t first, int32_t last, spelling how)
{
    static const struct {
        int32_t first, last;
        int lead, size;
    } forms[] = {
        {0, 0x1F, 0, 1},
        {0x20, 0x21, 0, 1},
        {0x22, 0x22, 0, 1},
        {0x23, 0x5B, 0, 1},
        {0x5C, 0x5C, 0, 1},
        {0x5D, 0x7E, 0, 1},
        {0x7F, 0x7F, 0, 1},
        {0x80, 0x7FF, 0xC0, 2},
        {0x800, 0xD7FF, 0xE0, 3},
        {0xE000, 0xFFFF, 0xE0, 3},
        {0x10000, CHARACTER_MAX, 0xF0, 4},
    };
    for (size_t i = 0; i < LS_COUNT(forms); i++) {
        int32_t low = LS_MAX(first, forms[i].first), high = LS_MIN(last, forms[i].last);
        if (low > high)
            continue;
        if (how == SPELL_UTF8 || low == 0x7F || character_is_plain(low))
            vector_push(&s->stack, spell(s, UTF8_DIGITS, forms[i].lead, forms[i].size, low, high));
        if (how == SPELL_JSON && low > 0xFFFF)
            vector_push(&s->stack,
                        spell(s, SURROGATE_DIGITS, 0xD800, 2, low - 0x10000, high - 0x10000));
        else if (how == SPELL_JSON && (low < ' ' || low >= 0x7F))
            vector_push(&s->stack, spell_escape(s, low, high));
    }
    for (const char *pair = "\"\"\\\\\bb\ff\nn\rr\tt"; how == SPELL_JSON && *pair; pair += 2)
        if (first <= pair[0] && pair[0] <= last)
            vector_push(&s->stack, term_bytes(s, (ls_slice){(char[]){'\\', pair[1]}, 2}));
}

term characters_term(term_store *s, character_set set, spelling how)
{
    character_set gaps = characters_complement(&s->run, set);
    set = characters_complement(&s->run, gaps);
    size_t base = s->stack.count;
    for (size_t i = 0; i < set.count; i++)
        push_spellings(s, set.at[i].first, set.at[i].last, how);
    term t = term_gather(s, KIND_OR, base);

    bool wide = true;
    for (size_t i = 0; i < gaps.count && wide; i++)
        for (int32_t code = gaps.at[i].first; code <= gaps.at[i].last && wide; code++)
            wide = !character_is_plain(code);
    s->facts[t].wide |= wide;
    return t;
}

term characters_any(term_store *s, spelling how)
{
    return characters_term(s, (character_set){&(struct character_range){0, CHARACTER_MAX}, 1}, how);
}

term characters_literal(term_store *s, ls_slice text, spelling how)
{
    if (how == SPELL_UTF8)
        return term_bytes(s, text);
    term t = TERM_EMPTY;
    for (size_t at = text.size; at > 0;) {
        at = ls_utf8_back(text.data, at);
        int32_t code = ls_utf8_read(text.data + at);
        size_t base = s->stack.count;
        if (code < 0x80 && character_is_plain(code)) {
            t = term_cat(s, term_range(s, code, code), t);
        } else {
            push_spellings(s, code, code, how);
            t = term_cat(s, term_gather(s, KIND_OR, base), t);
        }
    }
    return t;
}

term characters_quoted(term_store *s, term content)
{
    term quote = term_range(s, '"', '"');
    return term_cat(s, quote, term_cat(s, content, quote));
}
