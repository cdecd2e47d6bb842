#include <string.h>

#include "coordinator/grammar/syntax/scanner.h"

/* Pairs of first and last, up to a zero. */
static void add_ranges(grammar_run *run, character_set *set, const int32_t *pairs)
{
    for (; *pairs; pairs += 2)
        characters_add(run, set, pairs[0], pairs[1]);
}

static character_set scan_property(scanner *self)
{
    static const char *const long_names[][2] = {
        {"Letter", "L"},    {"Lowercase_Letter", "Ll"}, {"Uppercase_Letter", "Lu"}, {"Mark", "M"},
        {"Number", "N"},    {"Decimal_Number", "Nd"},   {"Punctuation", "P"},       {"Symbol", "S"},
        {"Separator", "Z"},
    };
    bool braced = scan_take(self, "{");
    size_t start = self->at;
    do
        scan_next(self);
    while (braced && scan_peek(self) >= 0 && scan_peek(self) != '}');
    const char *name =
        run_format(self->run, "%.*s", (int)LS_MIN(self->at - start, 40), self->text.data + start);
    for (size_t i = 0; i < LS_COUNT(long_names); i++)
        if (strcmp(name, long_names[i][0]) == 0)
            name = long_names[i][1];
    character_set set = {0};
    if ((braced && !scan_take(self, "}")) || !*name ||
        !characters_add_category(self->run, &set, name))
        scan_fail(self, "\\p{%s} is not supported; use a general category, as \\p{Lu}, or a range",
                  name);
    return set;
}

bool scan_named_class(scanner *self, character_class *out)
{
    static const int32_t spaces[] = {'\t',   '\r',   ' ',    ' ',    0xA0,   0xA0,   0x1680,
                                     0x1680, 0x2000, 0x200A, 0x2028, 0x2029, 0x202F, 0x202F,
                                     0x205F, 0x205F, 0x3000, 0x3000, 0};
    grammar_run *run = self->run;
    int32_t letter = scan_peek(self);
    if (letter <= 0 || letter >= 0x80 || !strchr("dDwWsSpP", letter))
        return false;
    scan_next(self);
    character_class class = {0};
    switch (letter | 0x20) {
    case 'd':
        characters_add(run, &class.narrow, '0', '9');
        characters_add_category(run, &class.wide, "Nd");
        break;
    case 'w':
        add_ranges(run, &class.narrow, (int32_t[]){'0', '9', 'A', 'Z', '_', '_', 'a', 'z', 0});
        characters_add(run, &class.wide, '_', '_');
        characters_add_category(run, &class.wide, "L");
        characters_add_category(run, &class.wide, "N");
        break;
    case 's': /* Python's and ECMAScript's differ a little, so the wide one is their union. */
        add_ranges(run, &class.narrow, (int32_t[]){'\t', '\r', ' ', ' ', 0});
        add_ranges(run, &class.wide, spaces);
        add_ranges(run, &class.wide, (int32_t[]){0x1C, 0x1F, 0x85, 0x85, 0xFEFF, 0xFEFF, 0});
        break;
    default:
        class.narrow = class.wide = scan_property(self);
    }
    if (letter < 'a')
        class = (character_class){characters_complement(run, class.narrow),
                                  characters_complement(run, class.wide)};
    characters_add_set(run, &out->narrow, class.narrow);
    characters_add_set(run, &out->wide, class.wide);
    return true;
}

/* A character; or -1, having added a named class. */
static int32_t scan_member(scanner *self, character_class *class)
{
    int32_t code = scan_next(self);
    if (code < 0)
        scan_fail(self, "a class is not closed; add ]");
    if (code != '\\')
        return code;
    return scan_named_class(self, class) ? -1 : scan_escape(self);
}

static bool closes_later(const scanner *self)
{
    size_t left = self->text.size - self->at - 1;
    const char *rest = self->text.data + self->at + 1, *end = memchr(rest, ']', left);
    run_spend(self->run, (end ? (size_t)(end - rest) : left) / 16);
    return end;
}

character_class scan_class(scanner *self, bool any_case)
{
    grammar_run *run = self->run;
    character_class class = {0};
    character_set listed = {0};
    bool negated = scan_take(self, "^");
    /* A first ] is a member, as in Python, unless no other could close the class. */
    for (bool first = scan_peek(self) == ']' && closes_later(self); first || !scan_take(self, "]");
         first = false) {
        int32_t low = scan_member(self, &class), high = low;
        size_t before = self->at;
        if (low >= 0 && scan_take(self, "-")) {
            if (scan_peek(self) == ']') {
                self->at = before;
            } else if ((high = scan_member(self, &class)) < 0) {
                characters_add(run, &listed, '-', '-');
                high = low;
            }
        }
        if (high < low)
            scan_fail(self, "a range runs backward; swap its ends");
        if (low >= 0)
            characters_add(run, &listed, low, high);
    }
    if (any_case)
        characters_fold(run, &listed);
    characters_add_set(run, &class.narrow, listed);
    characters_add_set(run, &class.wide, listed);
    if (!negated)
        return class;
    return (character_class){characters_complement(run, class.narrow),
                             characters_complement(run, class.wide)};
}

character_set class_resolve(grammar_run *run, character_class class, bool loose)
{
    character_set set = {0};
    characters_add_set(run, &set, loose ? class.narrow : characters_complement(run, class.narrow));
    characters_add_set(run, &set, loose ? class.wide : characters_complement(run, class.wide));
    return loose ? set : characters_complement(run, set);
}
