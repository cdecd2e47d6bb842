#include "coordinator/jinja/values/unicode.h"

#include <utf8proc.h>

enum {
    SHARP_S = 0xDF,
    DOTTED_I = 0x130,
    DOT_ABOVE = 0x307,
    IOTA_BELOW = 0x345,
    CAPITAL_SIGMA = 0x3A3,
    IOTA = 0x3B9,
    FINAL_SIGMA = 0x3C2,
    EXPANSION_MAX = 18, /* The longest decomposition in Unicode. */
};

#define CATEGORY(name) (1U << UTF8PROC_CATEGORY_##name)
#define LETTERS (CATEGORY(LU) | CATEGORY(LL) | CATEGORY(LT) | CATEGORY(LM) | CATEGORY(LO))

static bool is_in(int32_t character, uint32_t categories)
{
    return categories >> utf8proc_category(character) & 1;
}

bool jinja_is_space(int32_t character)
{
    return (character >= '\t' && character <= '\r') || (character >= 0x1C && character <= ' ') ||
           character == 0x85 || is_in(character, CATEGORY(ZS) | CATEGORY(ZL) | CATEGORY(ZP));
}

bool jinja_is_line_break(int32_t character)
{
    return (character >= '\n' && character <= '\r') || (character >= 0x1C && character <= 0x1E) ||
           character == 0x85 || character == 0x2028 || character == 0x2029;
}

bool jinja_is_letter(int32_t character)
{
    return is_in(character, LETTERS);
}

bool jinja_is_decimal(int32_t character)
{
    return is_in(character, CATEGORY(ND));
}

/* Decimals, and their raised, lowered and circled forms. */
bool jinja_is_digit(int32_t character)
{
    if (!is_in(character, CATEGORY(NO)))
        return jinja_is_decimal(character);
    int32_t parts[EXPANSION_MAX];
    int digits = 0, count = utf8proc_decompose_char(character, parts, EXPANSION_MAX,
                                                    UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT, NULL);
    for (int i = 0; i < count; i++) {
        if (parts[i] >= 0x80)
            return false;
        digits += jinja_is_decimal(parts[i]);
    }
    return digits == 1;
}

bool jinja_is_numeric(int32_t character)
{
    return is_in(character, CATEGORY(ND) | CATEGORY(NL) | CATEGORY(NO));
}

bool jinja_is_alphanumeric(int32_t character)
{
    return jinja_is_letter(character) || jinja_is_numeric(character);
}

bool jinja_is_printable(int32_t character)
{
    return character == ' ' ||
           !is_in(character, CATEGORY(CC) | CATEGORY(CF) | CATEGORY(CS) | CATEGORY(CO) |
                                 CATEGORY(CN) | CATEGORY(ZS) | CATEGORY(ZL) | CATEGORY(ZP));
}

bool jinja_is_name_start(int32_t character)
{
    return character == '_' || is_in(character, LETTERS | CATEGORY(NL));
}

bool jinja_is_name_part(int32_t character)
{
    return jinja_is_name_start(character) ||
           is_in(character, CATEGORY(ND) | CATEGORY(MN) | CATEGORY(MC) | CATEGORY(PC));
}

/* Unicode keeps each script's decimals together, from 0 to 9. */
int jinja_decimal_value(int32_t character)
{
    int32_t first = character;
    while (jinja_is_decimal(first - 1))
        first--;
    return (character - first) % 10;
}

static bool is_stripped(jinja_run *run, jinja_text text, size_t begin, size_t end,
                        const jinja_text *characters)
{
    jinja_spend(run, 1);
    if (characters)
        return jinja_text_find(run, *characters, jinja_text_part(text, begin, end)) >= 0;
    return jinja_is_space(jinja_text_next(text, &begin));
}

jinja_text jinja_strip(jinja_run *run, jinja_text text, const jinja_text *characters,
                       jinja_sides sides)
{
    size_t begin = 0, end = text.size;
    for (size_t next = begin; (sides & JINJA_LEFT) && begin < end; begin = next) {
        jinja_text_next(text, &next);
        if (!is_stripped(run, text, begin, next, characters))
            break;
    }
    for (size_t previous = end; (sides & JINJA_RIGHT) && begin < end; end = previous) {
        jinja_text_previous(text, &previous);
        if (!is_stripped(run, text, previous, end, characters))
            break;
    }
    return jinja_text_part(text, begin, end);
}

static bool is_title(int32_t character)
{
    return is_in(character, CATEGORY(LT));
}

static bool is_lower(int32_t character)
{
    return is_in(character, CATEGORY(LL)) || character == 0xAA || character == 0xBA ||
           (!is_title(character) && utf8proc_toupper(character) != character);
}

static bool is_upper(int32_t character)
{
    return is_in(character, CATEGORY(LU)) ||
           (!is_title(character) && utf8proc_tolower(character) != character);
}

static bool is_cased(int32_t character)
{
    return is_lower(character) || is_upper(character) || is_title(character);
}

static bool is_case_ignorable(int32_t character)
{
    return character == '\'' || character == '.' || character == ':' || character == 0xB7 ||
           character == 0x2018 || character == 0x2019 ||
           is_in(character,
                 CATEGORY(MN) | CATEGORY(ME) | CATEGORY(CF) | CATEGORY(LM) | CATEGORY(SK));
}

/* Whether the character in [begin, end) has a cased one before it and none after it. */
static bool ends_word(jinja_text text, size_t begin, size_t end)
{
    int32_t before = 0, after = 0;
    while (begin > 0 && is_case_ignorable(before = jinja_text_previous(text, &begin)))
        before = 0;
    while (end < text.size && is_case_ignorable(after = jinja_text_next(text, &end)))
        after = 0;
    return is_cased(before) && !is_cased(after);
}

static void write_lower(jinja_writer *out, int32_t character, bool is_last)
{
    jinja_write_character(out, is_last ? FINAL_SIGMA : utf8proc_tolower(character));
    if (character == DOTTED_I)
        jinja_write_character(out, DOT_ABOVE);
}

static int fold(int32_t character, int32_t parts[static EXPANSION_MAX])
{
    return utf8proc_decompose_char(character, parts, EXPANSION_MAX, UTF8PROC_CASEFOLD, NULL);
}

static void write_folded(jinja_writer *out, int32_t character)
{
    int32_t parts[EXPANSION_MAX];
    for (int i = 0, count = fold(character, parts); i < count; i++)
        jinja_write_character(out, parts[i]);
}

/* utf8proc maps one character to one. Those whose capital is several ("ß", "ﬁ") are the ones that
 * fold to several, and the capitals of the parts are the answer. */
static void write_upper(jinja_writer *out, int32_t character)
{
    int32_t parts[EXPANSION_MAX];
    int count = is_upper(character) ? 1 : fold(character, parts);
    for (int i = 0; i < count; i++)
        jinja_write_character(out, utf8proc_toupper(count == 1 ? character : parts[i]));
}

static void write_title(jinja_writer *out, int32_t character)
{
    int32_t parts[EXPANSION_MAX], title = utf8proc_totitle(character);
    int count = is_lower(character) ? fold(character, parts) : 1;
    if (count == 1 || (title != character && character != SHARP_S)) {
        jinja_write_character(out, title);
        return;
    }
    bool started = false;
    for (int i = 0; i < count; i++) {
        int32_t rest = parts[i] == IOTA ? IOTA_BELOW : parts[i];
        jinja_write_character(out, started ? rest : utf8proc_totitle(parts[i]));
        started |= is_cased(parts[i]);
    }
}

/* What a change of the whole text does to one character of it. previous is -1 at the start. */
static jinja_case case_at(jinja_case change, int32_t previous, int32_t character)
{
    switch (change) {
    case JINJA_TITLE:
        return previous >= 0 && is_cased(previous) ? JINJA_LOWER : JINJA_TITLE;
    case JINJA_CAPITALIZE:
        return previous >= 0 ? JINJA_LOWER : JINJA_TITLE;
    case JINJA_SWAPCASE:
        return is_upper(character) ? JINJA_LOWER : is_lower(character) ? JINJA_UPPER : change;
    default:
        return change;
    }
}

jinja_text jinja_change_case(jinja_run *run, jinja_text text, jinja_case change)
{
    jinja_spend(run, 2 * text.size);
    jinja_writer out = {.run = run};
    int32_t previous = -1;
    for (size_t at = 0; at < text.size;) {
        size_t begin = at;
        int32_t character = jinja_text_next(text, &at);
        jinja_case wanted = case_at(change, previous, character);
        if (wanted == JINJA_LOWER)
            write_lower(&out, character, character == CAPITAL_SIGMA && ends_word(text, begin, at));
        else if (wanted == JINJA_UPPER)
            write_upper(&out, character);
        else if (wanted == JINJA_TITLE)
            write_title(&out, character);
        else if (wanted == JINJA_CASEFOLD)
            write_folded(&out, character);
        else
            jinja_write_character(&out, character);
        previous = character;
    }
    return jinja_written(&out);
}

bool jinja_has_case(jinja_run *run, jinja_text text, jinja_case wanted)
{
    bool any = false, in_word = false;
    for (size_t at = 0; at < text.size;) {
        jinja_spend(run, 2);
        int32_t character = jinja_text_next(text, &at);
        bool cased = is_cased(character);
        bool fits = wanted == JINJA_LOWER   ? is_lower(character)
                    : wanted == JINJA_UPPER ? is_upper(character)
                                            : is_lower(character) == in_word;
        if (cased && !fits)
            return false;
        any |= cased;
        in_word = cased;
    }
    return any;
}
