/* Filters that fit text to lines. */
#include "coordinator/jinja/library/builtin.h"
#include "coordinator/jinja/library/strings.h"
#include "coordinator/jinja/values/arithmetic.h"
#include "coordinator/jinja/values/sequence.h"
#include "coordinator/jinja/values/unicode.h"

jinja_text jinja_indentation(jinja_run *run, jinja_value width)
{
    if (width.kind == JINJA_STRING)
        return width.text;
    jinja_writer out = {.run = run};
    jinja_write_repeated(&out, jinja_text_of(" "), jinja_as_integer(run, width));
    return jinja_written(&out);
}

static jinja_value indent(const jinja_call *call)
{
    jinja_run *run = call->run;
    jinja_text indentation = jinja_indentation(run, jinja_argument_or(call, 0, jinja_integer(4)));
    bool first = jinja_is_true(call->arguments[1]), blank = jinja_is_true(call->arguments[2]);
    jinja_value ended = jinja_operate(run, call->self, JINJA_ADD, jinja_string_of("\n"));
    jinja_value lines = jinja_split_lines(run, ended, false);
    jinja_writer out = {.run = run};
    for (size_t i = 0; i < lines.count; i++) {
        jinja_write_string(&out, i > 0 ? "\n" : "");
        if (i == 0 ? first : blank || lines.items[i].text.size > 0)
            jinja_write(&out, indentation);
        jinja_write(&out, lines.items[i].text);
    }
    return jinja_string_like(call->self, jinja_written(&out));
}

static jinja_value truncate_text(const jinja_call *call)
{
    jinja_run *run = call->run;
    jinja_value end = jinja_argument_or(call, 2, jinja_string_of("..."));
    int64_t length = jinja_integer_argument(call, 0, 255), end_length = jinja_length(run, end);
    int64_t leeway = jinja_is_nothing(call->arguments[3]) ? 5 : jinja_integer_argument(call, 3, 5);
    if (length < end_length || leeway < 0)
        jinja_fail(run, "truncate needs a length that holds its end, and a leeway of 0 or more");
    if ((int64_t)jinja_length(run, call->self) - length <= leeway)
        return call->self;
    jinja_value kept = jinja_slice(run, call->self, jinja_none(),
                                   jinja_integer(length - end_length), jinja_none());
    if (!jinja_is_true(call->arguments[1])) {
        jinja_as_text(run, kept);
        kept = jinja_split(run, kept, jinja_string_of(" "), 1, true).items[0];
    }
    return jinja_operate(run, kept, JINJA_ADD, end);
}

/* The rest follows Python's textwrap, on one line held as characters. */
typedef struct wrapper {
    jinja_writer out;
    jinja_text line_break;
    int64_t width;
    bool breaks_words, breaks_at_hyphens;
    int32_t *characters;
    int64_t length;
} wrapper;

static int32_t character_at(const wrapper *self, int64_t index)
{
    return index >= 0 && index < self->length ? self->characters[index] : 0;
}

static bool is_blank(const wrapper *self, int64_t index)
{
    int32_t character = character_at(self, index);
    return character == ' ' || (character >= '\t' && character <= '\r');
}

static bool is_hyphen(const wrapper *self, int64_t index)
{
    return character_at(self, index) == '-';
}

static bool is_word_part(const wrapper *self, int64_t index)
{
    return character_at(self, index) == '_' || jinja_is_alphanumeric(character_at(self, index));
}

static bool is_letter(const wrapper *self, int64_t index)
{
    return is_word_part(self, index) && !jinja_is_decimal(character_at(self, index));
}

/* Where a dash of two or more hyphens between words ends, if one starts here; else 0. */
static int64_t dash_end(const wrapper *self, int64_t index)
{
    int32_t before = character_at(self, index - 1);
    char mark = before < 0x80 ? before : 0;
    if (!is_word_part(self, index - 1) && !jinja_text_has((jinja_text){&mark, 1}, 0, "!\"'&.,?"))
        return 0;
    int64_t end = index;
    while (is_hyphen(self, end))
        end++;
    return end - index >= 2 && is_word_part(self, end) ? end : 0;
}

/* Whether this is a hyphen with two letters on each side, which other hyphens may separate. */
static bool joins_words(const wrapper *self, int64_t index)
{
    return is_hyphen(self, index) && is_letter(self, index - 1) && is_letter(self, index + 1) &&
           is_letter(self, index - 2 - is_hyphen(self, index - 2)) &&
           is_letter(self, index + 2 + is_hyphen(self, index + 2));
}

/* A chunk is a run of blanks, a dash, or a word up to a place where it may be broken. */
static int64_t chunk_end(const wrapper *self, int64_t begin)
{
    bool blank = is_blank(self, begin), hyphens = self->breaks_at_hyphens && !blank;
    if (hyphens && dash_end(self, begin))
        return dash_end(self, begin);
    int64_t end = begin + 1;
    for (; end < self->length && is_blank(self, end) == blank; end++) {
        if (hyphens && joins_words(self, end))
            return end + 1;
        if (hyphens && dash_end(self, end))
            break;
    }
    return end;
}

static bool is_all_space(const wrapper *self, int64_t begin, int64_t end)
{
    while (begin < end && jinja_is_space(self->characters[begin])) {
        jinja_spend(self->out.run, 1);
        begin++;
    }
    return begin == end;
}

/* Where to cut a chunk that no line holds: at the margin, or after the last hyphen before it. */
static int64_t cut_long_chunk(const wrapper *self, int64_t begin, int64_t margin)
{
    int64_t hyphen = margin - 1, first = begin;
    while (hyphen > begin && !is_hyphen(self, hyphen))
        hyphen--;
    while (first < hyphen && is_hyphen(self, first))
        first++;
    return self->breaks_at_hyphens && first < hyphen ? hyphen + 1 : margin;
}

static void wrap_line(wrapper *self)
{
    bool has_rows = false;
    for (int64_t at = 0, next = 0; at < self->length;) { /* The chunk in hand is [at, next). */
        next = at == next ? chunk_end(self, at) : next;
        if (has_rows && is_all_space(self, at, next)) {
            at = next;
            next = at < self->length ? chunk_end(self, at) : at;
        }
        int64_t begin = at, last = at; /* The row, and its last chunk. */
        while (at < self->length && next - begin <= self->width) {
            last = at;
            at = next;
            next = at < self->length ? chunk_end(self, at) : at;
        }
        if (next - at > self->width && (self->breaks_words || at == begin)) {
            last = at;
            at = self->breaks_words ? cut_long_chunk(self, at, begin + self->width) : next;
        }
        int64_t end = is_all_space(self, last, at) ? last : at;
        if (end > begin && has_rows)
            jinja_write(&self->out, self->line_break);
        has_rows |= end > begin;
        for (int64_t i = begin; i < end; i++)
            jinja_write_character(&self->out, self->characters[i]);
    }
}

static jinja_value wrap_words(const jinja_call *call)
{
    jinja_run *run = call->run;
    jinja_text text = jinja_as_text(run, call->self);
    jinja_spend(run, 4 * text.size);
    wrapper self = {
        .out = {.run = run},
        .width = jinja_integer_argument(call, 0, 79),
        .breaks_words = jinja_is_true(jinja_argument_or(call, 1, jinja_boolean(true))),
        .line_break = jinja_is_nothing(call->arguments[2]) ? jinja_text_of("\n")
                                                           : jinja_as_text(run, call->arguments[2]),
        .breaks_at_hyphens = jinja_is_true(jinja_argument_or(call, 3, jinja_boolean(true))),
        .characters = JINJA_NEW(run, int32_t, text.size),
    };
    jinja_value lines = jinja_split_lines(run, call->self, false);
    for (size_t i = 0; i < lines.count; i++) {
        if (self.width < 1)
            jinja_fail(run, "wordwrap needs a width of 1 or more");
        if (i > 0)
            jinja_write(&self.out, self.line_break);
        self.length = 0;
        for (size_t at = 0; at < lines.items[i].text.size;)
            self.characters[self.length++] = jinja_text_next(lines.items[i].text, &at);
        wrap_line(&self);
    }
    return jinja_string(jinja_written(&self.out));
}

static jinja_value pretty(const jinja_call *call)
{
    return jinja_string(jinja_pretty(call->run, call->self));
}

const jinja_builtin jinja_layout_filters[] = {
    {"indent", indent, "width? first? blank?", 0},
    {"pprint", pretty, "", 0},
    {"truncate", truncate_text, "length? killwords? end? leeway?", 0},
    {"wordwrap", wrap_words, "width? break_long_words? wrapstring? break_on_hyphens?", 0},
    {0},
};
