/* The methods of Python's str. */
#include "coordinator/jinja/library/builtin.h"
#include "coordinator/jinja/library/strings.h"
#include "coordinator/jinja/values/print.h"
#include "coordinator/jinja/values/sequence.h"
#include "coordinator/jinja/values/unicode.h"

static jinja_text text_argument(const jinja_call *call, size_t index)
{
    return jinja_as_text(call->run, call->arguments[index]);
}

/* A string that a method puts into its owner, which escapes it if it is markup. */
static jinja_text inserted(const jinja_call *call, jinja_value string)
{
    return jinja_as_text(call->run,
                         call->self.is_markup ? jinja_escape(call->run, string) : string);
}

static jinja_value part(jinja_value string, size_t begin, size_t end)
{
    return jinja_string_like(string, jinja_text_part(string.text, begin, end));
}

jinja_value jinja_string_change_case(const jinja_call *call)
{
    return jinja_string_like(call->self,
                             jinja_change_case(call->run, call->self.text, call->variant));
}

jinja_value jinja_string_strip(const jinja_call *call)
{
    bool given = !jinja_is_nothing(call->arguments[0]);
    jinja_text characters = given ? text_argument(call, 0) : jinja_text_of("");
    return jinja_string_like(call->self, jinja_strip(call->run, call->self.text,
                                                     given ? &characters : NULL, call->variant));
}

static int64_t padding_for(const jinja_call *call, int64_t width)
{
    return LS_MAX(width, 0) - (int64_t)jinja_text_length(call->run, call->self.text);
}

jinja_value jinja_string_pad(const jinja_call *call)
{
    int64_t width = jinja_integer_argument(call, 0, 80), padding = padding_for(call, width);
    bool has_fill = call->count > 1 && call->arguments[1].kind != JINJA_ABSENT;
    jinja_text fill = has_fill ? inserted(call, call->arguments[1]) : jinja_text_of(" ");
    if (jinja_text_length(call->run, fill) != 1)
        jinja_fail(call->run, "the fill must be one character");
    if (padding <= 0)
        return call->self;
    int64_t left = call->variant == JINJA_BOTH   ? padding / 2 + (padding & width & 1)
                   : call->variant == JINJA_LEFT ? padding
                                                 : 0;
    jinja_writer out = {.run = call->run};
    jinja_write_repeated(&out, fill, left);
    jinja_write(&out, call->self.text);
    jinja_write_repeated(&out, fill, padding - left);
    return jinja_string_like(call->self, jinja_written(&out));
}

static jinja_value zero_fill(const jinja_call *call)
{
    jinja_text text = call->self.text;
    size_t sign = jinja_text_has(text, 0, "+-");
    jinja_writer out = {.run = call->run};
    jinja_write(&out, jinja_text_part(text, 0, sign));
    jinja_write_repeated(&out, jinja_text_of("0"),
                         padding_for(call, jinja_integer_argument(call, 0, 0)));
    jinja_write(&out, jinja_text_from(text, sign));
    return jinja_string_like(call->self, jinja_written(&out));
}

static jinja_value expand_tabs(const jinja_call *call)
{
    int64_t stop = jinja_integer_argument(call, 0, 8), column = 0;
    jinja_spend(call->run, call->self.text.size);
    jinja_writer out = {.run = call->run};
    for (size_t at = 0; at < call->self.text.size;) {
        int32_t character = jinja_text_next(call->self.text, &at);
        if (character != '\t')
            jinja_write_character(&out, character);
        else if (stop > 0)
            jinja_write_repeated(&out, jinja_text_of(" "), stop - column % stop);
        column = character == '\t' || character == '\n' || character == '\r' ? 0 : column + 1;
    }
    return jinja_string_like(call->self, jinja_written(&out));
}

/* The part that the second and third arguments choose. False if it starts after its end. */
static bool window(const jinja_call *call, jinja_text *text)
{
    jinja_value start = call->arguments[1], end = call->arguments[2];
    *text = call->self.text;
    if (jinja_is_nothing(start) && jinja_is_nothing(end))
        return true;
    *text = jinja_slice(call->run, call->self, start, end, jinja_none()).text;
    if (jinja_is_nothing(start))
        return true;
    int64_t length = jinja_length(call->run, call->self);
    int64_t last = jinja_length(
        call->run, jinja_slice(call->run, call->self, jinja_none(), end, jinja_none()));
    return (start.integer < 0 ? start.integer + length : start.integer) <= last;
}

static jinja_value has_affix(const jinja_call *call)
{
    jinja_text text;
    bool possible = window(call, &text);
    jinja_value choices = call->arguments[0];
    if (choices.kind != JINJA_TUPLE)
        choices = jinja_collection(JINJA_TUPLE, call->arguments, 1);
    for (size_t i = 0; i < choices.count; i++) {
        jinja_text affix = jinja_as_text(call->run, choices.items[i]);
        jinja_spend(call->run, 1);
        jinja_spend_bytes(call->run, affix.size);
        if (possible && (call->variant == JINJA_LEFT ? jinja_text_starts(text, affix)
                                                     : jinja_text_ends(text, affix)))
            return jinja_boolean(true);
    }
    return jinja_boolean(false);
}

static jinja_value remove_affix(const jinja_call *call)
{
    jinja_text text = call->self.text, affix = text_argument(call, 0);
    jinja_spend_bytes(call->run, affix.size);
    if (call->variant == JINJA_LEFT && jinja_text_starts(text, affix))
        return part(call->self, affix.size, text.size);
    if (call->variant == JINJA_RIGHT && jinja_text_ends(text, affix))
        return part(call->self, 0, text.size - affix.size);
    return call->self;
}

static ptrdiff_t search(jinja_run *run, jinja_text text, jinja_text needle, bool from_right)
{
    jinja_spend(run, 2);
    return from_right ? jinja_text_find_last(run, text, needle)
                      : jinja_text_find(run, text, needle);
}

static jinja_value find(const jinja_call *call)
{
    jinja_text text, needle = text_argument(call, 0);
    ptrdiff_t at =
        window(call, &text) ? search(call->run, text, needle, call->variant == JINJA_RIGHT) : -1;
    if (at < 0)
        return jinja_integer(-1);
    size_t position = text.data + at - call->self.text.data;
    return jinja_integer(jinja_length(call->run, part(call->self, 0, position)));
}

static jinja_value find_or_fail(const jinja_call *call)
{
    jinja_value index = find(call);
    if (index.integer < 0)
        jinja_fail(call->run, "the string has no '%.*s'", JINJA_SHOW(call->arguments[0].text));
    return index;
}

static jinja_value count_matches(const jinja_call *call)
{
    jinja_text text, needle = text_argument(call, 0);
    if (!window(call, &text))
        return jinja_integer(0);
    if (needle.size == 0)
        return jinja_integer(jinja_text_length(call->run, text) + 1);
    int64_t count = 0;
    for (ptrdiff_t at; (at = search(call->run, text, needle, false)) >= 0; count++)
        text = jinja_text_from(text, at + needle.size);
    return jinja_integer(count);
}

jinja_text jinja_replace(jinja_run *run, jinja_text text, jinja_text old, jinja_text new,
                         int64_t count)
{
    jinja_writer out = {.run = run};
    for (ptrdiff_t at; count != 0 && (at = search(run, text, old, false)) >= 0;
         count -= count > 0) {
        jinja_write(&out, jinja_text_part(text, 0, at));
        jinja_write(&out, new);
        text = jinja_text_from(text, at + old.size);
        if (old.size == 0) { /* It matches between any two characters, and at both ends. */
            if (text.size == 0)
                break;
            size_t next = 0;
            jinja_write_character(&out, jinja_text_next(text, &next));
            text = jinja_text_from(text, next);
        }
    }
    if (out.size == 0)
        return text;
    jinja_write(&out, text);
    return jinja_written(&out);
}

static jinja_value replace(const jinja_call *call)
{
    return jinja_string_like(call->self,
                             jinja_replace(call->run, call->self.text, text_argument(call, 0),
                                           inserted(call, call->arguments[1]),
                                           jinja_integer_argument(call, 2, -1)));
}

/* The position and size of the first, or last, white space character. The position is -1 if none.
 */
static ptrdiff_t search_space(jinja_run *run, jinja_text text, bool from_right, size_t *size)
{
    for (size_t at = from_right ? text.size : 0; from_right ? at > 0 : at < text.size;) {
        jinja_spend(run, 1);
        size_t from = at;
        if (jinja_is_space(from_right ? jinja_text_previous(text, &at)
                                      : jinja_text_next(text, &at))) {
            *size = LS_MAX(from, at) - LS_MIN(from, at);
            return LS_MIN(from, at);
        }
    }
    return -1;
}

static jinja_text separator_text(jinja_run *run, jinja_value separator)
{
    if (jinja_as_text(run, separator).size == 0)
        jinja_fail(run, "a separator cannot be empty");
    return separator.text;
}

jinja_value jinja_split(jinja_run *run, jinja_value string, jinja_value separator, int64_t count,
                        bool from_right)
{
    bool on_space = jinja_is_nothing(separator);
    size_t size = on_space ? 0 : separator_text(run, separator).size;
    jinja_builder pieces = {.run = run};
    for (jinja_value rest = string;; count -= count > 0) {
        if (on_space)
            rest.text = jinja_strip(run, rest.text, NULL, from_right ? JINJA_RIGHT : JINJA_LEFT);
        ptrdiff_t at = count == 0 ? -1
                       : on_space ? search_space(run, rest.text, from_right, &size)
                                  : search(run, rest.text, separator.text, from_right);
        if (at < 0) {
            if (!on_space || rest.text.size > 0)
                jinja_append(&pieces, jinja_string_like(string, rest.text));
            break;
        }
        jinja_value before = part(rest, 0, at), after = part(rest, at + size, rest.text.size);
        jinja_append(&pieces, from_right ? after : before);
        rest = from_right ? before : after;
    }
    jinja_value list = jinja_built(&pieces, JINJA_LIST);
    return from_right ? jinja_slice(run, list, jinja_none(), jinja_none(), jinja_integer(-1))
                      : list;
}

static jinja_value split(const jinja_call *call)
{
    return jinja_split(call->run, call->self, call->arguments[0],
                       jinja_integer_argument(call, 1, -1), call->variant == JINJA_RIGHT);
}

jinja_value jinja_split_lines(jinja_run *run, jinja_value string, bool keep_ends)
{
    jinja_text text = string.text;
    jinja_spend_bytes(run, 4 * text.size);
    jinja_builder lines = {.run = run};
    size_t begin = 0;
    for (size_t at = 0; at < text.size;) {
        size_t end = at;
        int32_t character = jinja_text_next(text, &at);
        if (!jinja_is_line_break(character))
            continue;
        at += character == '\r' && jinja_text_has(text, at, "\n");
        jinja_append(&lines, part(string, begin, keep_ends ? at : end));
        begin = at;
    }
    if (begin < text.size)
        jinja_append(&lines, part(string, begin, text.size));
    return jinja_built(&lines, JINJA_LIST);
}

static jinja_value split_lines(const jinja_call *call)
{
    return jinja_split_lines(call->run, call->self, jinja_integer_argument(call, 0, 0) != 0);
}

static jinja_value partition(const jinja_call *call)
{
    jinja_text text = call->self.text, separator = separator_text(call->run, call->arguments[0]);
    bool from_right = call->variant == JINJA_RIGHT;
    ptrdiff_t at = search(call->run, text, separator, from_right);
    size_t begin = at >= 0 ? (size_t)at : from_right ? 0 : text.size;
    size_t end = at >= 0 ? begin + separator.size : begin;
    jinja_value parts[] = {part(call->self, 0, begin), part(call->self, begin, end),
                           part(call->self, end, text.size)};
    return jinja_tuple(call->run, parts, LS_COUNT(parts));
}

static jinja_value join(const jinja_call *call)
{
    jinja_value list = jinja_to_list(call->run, call->arguments[0]);
    jinja_spend(call->run, list.count);
    jinja_writer out = {.run = call->run};
    for (size_t i = 0; i < list.count; i++) {
        if (i > 0)
            jinja_write(&out, call->self.text);
        jinja_write(&out, inserted(call, list.items[i]));
    }
    return jinja_string_like(call->self, jinja_written(&out));
}

static bool is_ascii(int32_t character)
{
    return character < 0x80;
}

enum {
    ALNUM,
    ALPHA,
    ASCII,
    DECIMAL,
    DIGIT,
    IDENTIFIER,
    NUMERIC,
    PRINTABLE,
    SPACE
};

static jinja_value is_all(const jinja_call *call)
{
    static bool (*const classes[])(int32_t) = {
        [ALNUM] = jinja_is_alphanumeric,
        [ALPHA] = jinja_is_letter,
        [ASCII] = is_ascii,
        [DECIMAL] = jinja_is_decimal,
        [DIGIT] = jinja_is_digit,
        [IDENTIFIER] = jinja_is_name_part,
        [NUMERIC] = jinja_is_numeric,
        [PRINTABLE] = jinja_is_printable,
        [SPACE] = jinja_is_space,
    };
    jinja_text text = call->self.text;
    size_t at = 0;
    bool all = text.size > 0 || call->variant == ASCII || call->variant == PRINTABLE;
    if (all && call->variant == IDENTIFIER)
        all = jinja_is_name_start(jinja_text_next(text, &at));
    while (all && at < text.size)
        all = classes[call->variant](jinja_text_next(text, &at));
    jinja_spend(call->run, at);
    return jinja_boolean(all);
}

static jinja_value has_case(const jinja_call *call)
{
    return jinja_boolean(jinja_has_case(call->run, call->self.text, call->variant));
}

const jinja_builtin jinja_string_methods[] = {
    {"capitalize", jinja_string_change_case, "", JINJA_CAPITALIZE},
    {"casefold", jinja_string_change_case, "", JINJA_CASEFOLD},
    {"center", jinja_string_pad, "width fillchar?", JINJA_BOTH},
    {"count", count_matches, "sub start? end?", 0},
    {"encode", NULL, "*", 0},
    {"endswith", has_affix, "suffix start? end?", JINJA_RIGHT},
    {"expandtabs", expand_tabs, "tabsize?", 0},
    {"find", find, "sub start? end?", JINJA_LEFT},
    {"format", jinja_string_format, "*", 0},
    {"format_map", jinja_string_format_map, "mapping", 0},
    {"index", find_or_fail, "sub start? end?", JINJA_LEFT},
    {"isalnum", is_all, "", ALNUM},
    {"isalpha", is_all, "", ALPHA},
    {"isascii", is_all, "", ASCII},
    {"isdecimal", is_all, "", DECIMAL},
    {"isdigit", is_all, "", DIGIT},
    {"isidentifier", is_all, "", IDENTIFIER},
    {"islower", has_case, "", JINJA_LOWER},
    {"isnumeric", is_all, "", NUMERIC},
    {"isprintable", is_all, "", PRINTABLE},
    {"isspace", is_all, "", SPACE},
    {"istitle", has_case, "", JINJA_TITLE},
    {"isupper", has_case, "", JINJA_UPPER},
    {"join", join, "iterable", 0},
    {"ljust", jinja_string_pad, "width fillchar?", JINJA_RIGHT},
    {"lower", jinja_string_change_case, "", JINJA_LOWER},
    {"lstrip", jinja_string_strip, "chars?", JINJA_LEFT},
    {"maketrans", NULL, "*", 0},
    {"partition", partition, "sep", JINJA_LEFT},
    {"removeprefix", remove_affix, "prefix", JINJA_LEFT},
    {"removesuffix", remove_affix, "suffix", JINJA_RIGHT},
    {"replace", replace, "old new count?", 0},
    {"rfind", find, "sub start? end?", JINJA_RIGHT},
    {"rindex", find_or_fail, "sub start? end?", JINJA_RIGHT},
    {"rjust", jinja_string_pad, "width fillchar?", JINJA_LEFT},
    {"rpartition", partition, "sep", JINJA_RIGHT},
    {"rsplit", split, "sep? maxsplit?", JINJA_RIGHT},
    {"rstrip", jinja_string_strip, "chars?", JINJA_RIGHT},
    {"split", split, "sep? maxsplit?", JINJA_LEFT},
    {"splitlines", split_lines, "keepends?", 0},
    {"startswith", has_affix, "prefix start? end?", JINJA_LEFT},
    {"strip", jinja_string_strip, "chars?", JINJA_BOTH},
    {"swapcase", jinja_string_change_case, "", JINJA_SWAPCASE},
    {"title", jinja_string_change_case, "", JINJA_TITLE},
    {"translate", NULL, "*", 0},
    {"upper", jinja_string_change_case, "", JINJA_UPPER},
    {"zfill", zero_fill, "width", 0},
    {0},
};
