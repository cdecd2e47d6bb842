/* Python's pprint: a repr with sorted dicts, broken into lines where it would pass the margin. */
#include "coordinator/jinja/library/strings.h"
#include "coordinator/jinja/values/compare.h"
#include "coordinator/jinja/values/print.h"
#include "coordinator/jinja/values/unicode.h"

enum {
    MARGIN = 80
};

/* Where a value goes: its column, and how many characters will follow it on its last line. */
typedef struct place {
    int64_t column, followers;
} place;

/* A group has a repr of its own, which pprint leaves as it is. */
static bool is_collection(jinja_value value)
{
    return value.kind == JINJA_DICT || (jinja_is_array(value) && !value.is_group);
}

/* Keys that cannot be compared go by the names of their types, which is the order of the kinds. */
static jinja_value sorted_dict(jinja_run *run, jinja_value dict)
{
    jinja_builder keys = {.run = run}, sorted = {.run = run};
    for (size_t i = 0; i < dict.count; i++) {
        jinja_value key = dict.items[2 * i];
        jinja_value ranked[] = {jinja_integer(jinja_is_number(key) ? JINJA_INTEGER : key.kind),
                                key};
        jinja_append(&keys, jinja_tuple(run, ranked, LS_COUNT(ranked)));
    }
    dict.kind = JINJA_ITEMS;
    jinja_value pairs = jinja_sorted(run, dict, jinja_built(&keys, JINJA_LIST), false);
    for (size_t i = 0; i < 2 * pairs.count; i++)
        jinja_append(&sorted, pairs.items[i / 2].items[i % 2]);
    return jinja_built(&sorted, JINJA_DICT);
}

static jinja_value with_sorted_dicts(jinja_run *run, jinja_value value)
{
    if (!is_collection(value))
        return value;
    jinja_enter(run);
    if (value.kind == JINJA_DICT)
        value = sorted_dict(run, value);
    jinja_builder copy = {.run = run};
    for (size_t i = 0; i < value.count * (value.kind == JINJA_DICT ? 2 : 1); i++)
        jinja_append(&copy, with_sorted_dicts(run, value.items[i]));
    jinja_leave(run);
    return jinja_built(&copy, value.kind);
}

static bool fits(jinja_run *run, jinja_value value, place where)
{
    return (int64_t)jinja_text_length(run, jinja_repr(run, value)) <=
           MARGIN - where.column - where.followers;
}

static void new_line(jinja_writer *out, int64_t column)
{
    jinja_write_string(out, "\n");
    jinja_write_repeated(out, jinja_text_of(" "), column);
}

/* Passes a word and the space after it. */
static size_t word_end(jinja_text text, size_t at)
{
    bool in_space = false;
    for (size_t next = at; at < text.size; at = next) {
        bool is_space = jinja_is_space(jinja_text_next(text, &next));
        if (in_space && !is_space)
            break;
        in_space = is_space;
    }
    return at;
}

/* Its lines, each cut after spaces into pieces that fit. */
static jinja_value string_pieces(jinja_run *run, jinja_value string, place where)
{
    jinja_value lines = jinja_split_lines(run, string, true);
    jinja_builder pieces = {.run = run};
    for (size_t i = 0; i < lines.count; i++) {
        jinja_text line = lines.items[i].text;
        size_t begin = 0;
        for (size_t at = 0, next; at < line.size; at = next) {
            next = word_end(line, at);
            bool is_last = i + 1 == lines.count && next == line.size;
            if (at > begin && !fits(run, jinja_string(jinja_text_part(line, begin, next)),
                                    (place){where.column, is_last ? where.followers : 0})) {
                jinja_append(&pieces, jinja_string(jinja_text_part(line, begin, at)));
                begin = at;
            }
        }
        jinja_append(&pieces, jinja_string(jinja_text_from(line, begin)));
    }
    return jinja_built(&pieces, JINJA_LIST);
}

static void write_string(jinja_writer *out, jinja_value string, place where)
{
    bool is_whole = out->size == 0; /* Alone, adjacent literals need parentheses. */
    where = (place){where.column + is_whole, where.followers + is_whole};
    jinja_value pieces = string_pieces(out->run, string, where);
    jinja_write_string(out, is_whole && pieces.count > 1 ? "(" : "");
    for (size_t i = 0; i < pieces.count; i++) {
        if (i > 0)
            new_line(out, where.column);
        jinja_write_repr(out, pieces.items[i]);
    }
    jinja_write_string(out, is_whole && pieces.count > 1 ? ")" : "");
}

static void write_value(jinja_writer *out, jinja_value value, place where);

static void write_collection(jinja_writer *out, jinja_value value, place where)
{
    bool is_dict = value.kind == JINJA_DICT, is_list = value.kind == JINJA_LIST;
    jinja_text close = jinja_text_of(is_dict ? "}" : is_list ? "]" : value.count == 1 ? ",)" : ")");
    jinja_write_string(out, is_dict ? "{" : is_list ? "[" : "(");
    for (size_t i = 0; i < value.count; i++) {
        bool is_last = i + 1 == value.count;
        place inner = {where.column + 1, is_last ? where.followers + (int64_t)close.size : 1};
        if (is_dict) {
            jinja_text key = jinja_repr(out->run, value.items[2 * i]);
            jinja_write(out, key);
            jinja_write_string(out, ": ");
            inner.column += jinja_text_length(out->run, key) + 2;
        }
        write_value(out, value.items[is_dict ? 2 * i + 1 : i], inner);
        if (!is_last) {
            jinja_write_string(out, ",");
            new_line(out, where.column + 1);
        }
    }
    jinja_write(out, close);
}

static void write_value(jinja_writer *out, jinja_value value, place where)
{
    bool is_string = value.kind == JINJA_STRING && !value.is_markup && value.text.size > 0;
    jinja_enter(out->run);
    if (!(is_string || is_collection(value)) || fits(out->run, value, where))
        jinja_write_repr(out, value);
    else if (is_string)
        write_string(out, value, where);
    else
        write_collection(out, value, where);
    jinja_leave(out->run);
}

jinja_text jinja_pretty(jinja_run *run, jinja_value value)
{
    jinja_writer out = {.run = run};
    write_value(&out, with_sorted_dicts(run, value), (place){0});
    return jinja_written(&out);
}
