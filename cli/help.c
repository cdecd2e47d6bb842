#include "cli/help.h"

#include <string.h>

#include "cli/option_table.h"

#define WIDTH 100
#define INDENT 36

static bool on_by_default(const ls_option_row *row)
{
    return row->kind == LS_OPTION_FLAG && row->initial;
}

static void append_spelling(const ls_option_row *row, ls_buffer *out)
{
    if (row->letters)
        ls_buffer_append_format(out, "-%s, ", row->letters);
    ls_buffer_append_format(out, "--%s%s", on_by_default(row) ? "[no-]" : "", row->name);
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

static void append_option(const ls_option_row *row, ls_buffer *out)
{
    ls_buffer text = {0};
    ls_buffer_append_text(&text, row->help);
    if (row->initial)
        ls_buffer_append_format(&text, " [%s]", row->initial);

    size_t start = out->size;
    ls_buffer_append_text(out, "  ");
    append_spelling(row, out);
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
                                   "lockstep --version prints the version.\n");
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

static void append_users(unsigned commands, ls_buffer *out)
{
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

void ls_help_manual(ls_buffer *out)
{
    ls_buffer_append_text(
        out, "# Options\n\n"
             "<!-- Made by `lockstep --manual > docs/options.md` from cli/option_table.c. -->\n\n"
             "|Command|Does|\n|-|-|\n");
    for (int i = 0; i < LS_CMD_COUNT; i++)
        ls_buffer_append_format(out, "|`lockstep %s`|%s|\n", ls_command_table[i].name,
                                ls_command_table[i].summary);
    ls_buffer_append_text(
        out, "\nOptions keep vLLM's names, with `-` or `_`. A value follows a space or `=`, and "
             "`--no-NAME` clears\na flag. An option marked `...` takes several values and may be "
             "repeated; of any other, the last\nuse counts. Whole numbers take a suffix: `4k` and "
             "`4kB` are 4000, `4K` and `4KiB` are 4096, and\nlikewise M, G and T. An option that "
             "does not apply to the command is refused, with exit code 2.\n");

    for (const ls_option_row *row = ls_option_table; row->name; row++) {
        if (row->heading)
            ls_buffer_append_format(
                out, "\n## %s\n\n|Option|Default|Commands|Meaning|\n|-|-|-|-|\n", row->heading);
        ls_buffer spelling = {0};
        append_spelling(row, &spelling);
        ls_buffer_append_text(out, "|`");
        append_cell(spelling.data, "\\|", out);
        ls_buffer_free(&spelling);
        ls_buffer_append_format(out, "`|%s|", row->initial ? row->initial : "");
        append_users(row->commands, out);
        ls_buffer_append_format(out, "|%s|\n", row->help);
    }

    ls_buffer_append_text(out, "\n## Not supported\n\n|Options|Why they are refused|\n|-|-|\n");
    for (const ls_refusal_row *row = ls_refusal_table; row->names; row++) {
        ls_buffer_append_text(out, "|`--");
        append_cell(row->names, "`, `--", out);
        ls_buffer_append_format(out, "`|%s|\n", row->reason);
    }
}
