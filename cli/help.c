#include "cli/help.h"

#include <string.h>

#include "cli/options/names.h"

#define WIDTH 100
#define INDENT 36

static const char *dashes_of(const char *name)
{
    return strlen(name) <= 3 ? "-" : "--";
}

void ls_help_spelling(const ls_option_row *row, ls_buffer *out)
{
    if (row->letters)
        ls_buffer_append_format(out, "-%s, ", row->letters);
    ls_buffer_append_format(out, "--%s%s", ls_option_is_on_by_default(row) ? "[no-]" : "",
                            row->name);
    if (row->value)
        ls_buffer_append_format(out, " %s%s", row->value,
                                row->kind == LS_OPTION_TEXTS ? " ..." : "");
}

/* Lays the text out from column INDENT, on a line that has reached `column`. */
static void append_wrapped(const char *text, size_t column, ls_buffer *out)
{
    while (*text) {
        size_t size = strcspn(text, " ");
        if (column + 1 + size > WIDTH) {
            ls_buffer_append_text(out, "\n");
            column = 0;
        }
        size_t gap = column < INDENT ? INDENT - column : 1;
        ls_buffer_append_format(out, "%*s%.*s", (int)gap, "", (int)size, text);
        column += gap + size;
        text += size + strspn(text + size, " ");
    }
    ls_buffer_append_text(out, "\n");
}

void ls_help_meaning(const ls_option_row *row, ls_buffer *out)
{
    ls_buffer_append_text(out, row->help);
    for (const ls_alias_row *other = ls_alias_table; other->alias; other++) {
        if (strcmp(other->name, row->name) == 0)
            ls_buffer_append_format(out, " Also %s%s.", dashes_of(other->alias), other->alias);
    }
}

static void append_option(const ls_option_row *row, ls_buffer *out)
{
    ls_buffer text = {0};
    ls_help_meaning(row, &text);
    if (row->initial)
        ls_buffer_append_format(&text, " [%s]", row->initial);

    size_t start = out->size;
    ls_buffer_append_text(out, "  ");
    ls_help_spelling(row, out);
    size_t column = out->size - start;
    append_wrapped(text.data, column < INDENT - 1 ? column : WIDTH, out);
    ls_buffer_free(&text);
}

void ls_help_command(ls_command_id command, ls_buffer *out)
{
    if (command == LS_CMD_COUNT) {
        ls_buffer_append_text(out, "usage: lockstep COMMAND [OPTIONS]\n\n");
        for (int i = 0; i < LS_CMD_COUNT; i++)
            ls_buffer_append_format(out, "  %-18s%s\n", ls_command_table[i].name,
                                    ls_command_table[i].summary);
        ls_buffer_append_text(out, "\nlockstep COMMAND --help lists a command's options; "
                                   "lockstep --version names the build.\n"
                                   "lockstep --man prints the man page, and lockstep --completion "
                                   "bash|zsh|fish a completion script.\n");
        return;
    }

    ls_buffer_append_format(out, "usage: lockstep %s", ls_command_table[command].name);
    for (const ls_option_row *row = ls_option_table; row->name; row++) {
        if (row->required >> command & 1)
            ls_buffer_append_format(out, " --%s %s", row->name, row->value);
    }
    ls_buffer_append_format(out, " [OPTIONS]\n\n%s.\n", ls_command_table[command].summary);

    const char *heading = NULL;
    for (const ls_option_row *row = ls_option_table; row->name; row++) {
        if (row->heading)
            heading = row->heading;
        if (!(row->commands >> command & 1))
            continue;
        if (heading)
            ls_buffer_append_format(out, "\n%s:\n", heading);
        heading = NULL;
        append_option(row, out);
    }
    if (ls_option_takes_foreign(command))
        ls_buffer_append_text(out, "\nThe other options of vLLM and Aphrodite are accepted with a "
                                   "note, or refused with the reason.\n");
}

static void append_foreign(const ls_option_name *option, ls_buffer *out)
{
    ls_buffer text = {0};
    if (*option->harmless)
        ls_buffer_append_format(&text, "Refused unless it is %s", option->harmless);
    else
        ls_buffer_append_text(&text,
                              option->foreign->verdict == LS_NOTED ? "Changes nothing" : "Refused");
    ls_buffer_append_format(&text, ": %s.", option->foreign->reason);
    size_t column = strlen(option->name) + 4;
    ls_buffer_append_format(out, "  --%s", option->name);
    append_wrapped(text.data, column < INDENT - 1 ? column : WIDTH, out);
    ls_buffer_free(&text);
}

void ls_help_topic(ls_command_id command, const char *word, ls_buffer *out)
{
    char part[LS_NAME_SIZE];
    ls_option_name_read(word, part);
    size_t start = out->size;
    for (const ls_option_row *row = ls_option_table; row->name; row++) {
        if (ls_option_applies(row, command) && strcasestr(row->name, part))
            append_option(row, out);
    }
    for (const ls_foreign_row *row = ls_foreign_table; row->options; row++) {
        ls_option_name option;
        for (const char *at = row->options; ls_option_name_next(row, &at, &option);) {
            if (ls_option_takes_foreign(command) && strcasestr(option.name, part))
                append_foreign(&option, out);
        }
    }
    if (out->size == start)
        ls_buffer_append_format(out, "No option of lockstep %s has that in its name.\n",
                                ls_command_table[command].name);
}

/* Appends the text with `bar` for each '|', which would end a table's cell. */
static void append_cell(const char *text, const char *bar, ls_buffer *out)
{
    for (; *text; text++) {
        if (*text == '|')
            ls_buffer_append_text(out, bar);
        else
            ls_buffer_append(out, text, 1);
    }
}

static void append_values(const char *list, ls_buffer *out)
{
    for (; *list; list++) {
        if (*list == '|')
            ls_buffer_append_text(out, list[1] ? ", " : ", or empty");
        else
            ls_buffer_append(out, *list == ':' ? " to " : list, *list == ':' ? 4 : 1);
    }
}

void ls_help_commands(const ls_option_row *row, ls_buffer *out)
{
    const unsigned commands = row->commands;
    const unsigned bench = 1 << LS_CMD_BENCH_STEP | 1 << LS_CMD_BENCH_THROUGHPUT;
    if (commands == (1 << LS_CMD_COUNT) - 1) {
        ls_buffer_append_text(out, "all");
        return;
    }
    bool whole_bench = (commands & bench) == bench;
    const char *comma = "";
    for (int i = 0; i < LS_CMD_COUNT; i++) {
        if ((whole_bench ? commands & ~bench : commands) >> i & 1) {
            ls_buffer_append_format(out, "%s%s", comma, ls_command_table[i].name);
            comma = ", ";
        }
    }
    if (whole_bench)
        ls_buffer_append_format(out, "%sbench", comma);
}

static void append_foreign_values(ls_buffer *out)
{
    ls_buffer_append_text(out, "\n## Other engines' values\n\n|Option|Value|Result|\n|-|-|-|\n");
    for (const ls_foreign_value_row *row = ls_foreign_value_table; row->names; row++) {
        ls_buffer_append_text(out, "|`--");
        append_cell(row->names, "`, `--", out);
        ls_buffer_append_text(out, "`|");
        append_values(row->values, out);
        if (row->becomes && *row->becomes)
            ls_buffer_append_format(out, "|Taken as %s", row->becomes);
        else
            ls_buffer_append_text(out, row->becomes ? "|Left out" : "|Refused");
        ls_buffer_append_format(out, "%s%s|\n", row->reason ? ": " : "",
                                row->reason ? row->reason : "");
    }
}

static void append_foreign_name(const ls_option_name *option, ls_buffer *out)
{
    ls_buffer_append_format(out, "`--%s`", option->name);
    for (const ls_alias_row *row = ls_alias_table; row->alias; row++) {
        if (strcmp(row->name, option->name) == 0)
            ls_buffer_append_format(out, " or `%s%s`", dashes_of(row->alias), row->alias);
    }
    if (*option->harmless) {
        ls_buffer_append_text(out, " (");
        append_values(option->harmless, out);
        ls_buffer_append_text(out, ")");
    }
}

static void append_foreign_table(ls_verdict_on_option verdict, const char *heading, ls_buffer *out)
{
    ls_buffer_append_format(out, "\n## %s\n\n|Options|Why|\n|-|-|\n", heading);
    for (const ls_foreign_row *row = ls_foreign_table; row->options; row++) {
        if (row->verdict != verdict)
            continue;
        ls_option_name option;
        const char *before = "|";
        for (const char *at = row->options; ls_option_name_next(row, &at, &option); before = ", ") {
            ls_buffer_append_text(out, before);
            append_foreign_name(&option, out);
        }
        ls_buffer_append_format(out, "|%s|\n", row->reason);
    }
}

static const char rules[] =
    "\n## Writing options\n\n"
    "- Options keep vLLM's names, with `-` or `_`. A value follows a space or `=`. Names are not\n"
    "  abbreviated: a short or mistyped one gets a suggestion.\n"
    "- `true` or `false` may follow a flag. `--no-NAME` clears it, and `--enable-NAME` and\n"
    "  `--disable-NAME` are opposites.\n"
    "- An option marked `...` takes several values and may be repeated. Of any other, the last "
    "use\n"
    "  counts.\n"
    "- Whole numbers take a suffix: `4k` and `4kB` are 4000, `4K` and `4KiB` are 4096, and "
    "likewise\n"
    "  M, G and T.\n"
    "- A JSON value can be given field by field: `--hf-overrides.rope_scaling.factor 4`. After a\n"
    "  name that ends in `+`, values joined by commas are added to a list.\n"
    "- The fields of `--structured-outputs-config` stand for `--reasoning-parser` and the\n"
    "  `--guided-decoding-` options.\n"
    "- An option that does not apply to the command is refused, with exit code 2.\n"
    "\n## Options in a file\n\n"
    "```yaml\n"
    "# lockstep serve --config qwen.yaml\n"
    "model: Qwen/Qwen3-8B\n"
    "served-model-name: [qwen, default]\n"
    "max-model-len: 64K\n"
    "enable-prefix-caching: false\n"
    "rope-scaling:\n"
    "  rope_type: yarn\n"
    "  factor: 2.0\n"
    "  original_max_position_embeddings: 32768\n"
    "```\n\n"
    "An option on the command line replaces the file's whole value. A plain value is taken as it "
    "is\n"
    "written, so `revision: 3.10` stays 3.10; a map becomes JSON; `null` leaves the option out. "
    "Paths\n"
    "are relative to the working folder. The file has up to 256 KiB, and every rank must find the\n"
    "same one.\n";

void ls_help_manual(ls_buffer *out)
{
    ls_buffer_append_text(
        out, "# Options\n\n"
             "<!-- Made by `lockstep --manual > docs/options.md` from the tables in cli/. -->\n\n"
             "|Command|Does|\n|-|-|\n");
    for (int i = 0; i < LS_CMD_COUNT; i++)
        ls_buffer_append_format(out, "|`lockstep %s`|%s|\n", ls_command_table[i].name,
                                ls_command_table[i].summary);
    for (const ls_alias_row *row = ls_command_alias_table; row->alias; row++)
        ls_buffer_append_format(out, "|`lockstep %s`|The same as `%s`|\n", row->alias, row->name);
    ls_buffer_append_text(out, rules);

    for (const ls_option_row *row = ls_option_table; row->name; row++) {
        if (row->heading)
            ls_buffer_append_format(
                out, "\n## %s\n\n|Option|Default|Commands|Meaning|\n|-|-|-|-|\n", row->heading);
        ls_buffer spelling = {0};
        ls_help_spelling(row, &spelling);
        ls_buffer_append_text(out, "|`");
        append_cell(spelling.data, "\\|", out);
        ls_buffer_free(&spelling);
        ls_buffer_append_format(out, "`|%s|", row->initial ? row->initial : "");
        ls_help_commands(row, out);
        ls_buffer_append_text(out, "|");
        ls_help_meaning(row, out);
        ls_buffer_append_text(out, "|\n");
    }
    append_foreign_values(out);
    append_foreign_table(
        LS_REFUSED,
        "Refused options\n\nEach is only noted if its value asks for nothing: off, "
        "empty, `None`, or the one in brackets.",
        out);
    append_foreign_table(LS_NOTED,
                         "Options that change nothing\n\nEach is accepted with any value, and the "
                         "log says why it has no effect.",
                         out);
}
