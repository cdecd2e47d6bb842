#include "cli/help/man.h"

#include <string.h>

#include "cli/help.h"
#include "cli/options/names.h"

static const char opening[] =
    ".TH LOCKSTEP 1 \"\" \"lockstep " LS_VERSION "\" \"User Commands\"\n"
    ".nh\n.ad l\n"
    ".SH NAME\n"
    "lockstep \\- run large language models on the GPUs of a host or a cluster\n"
    ".SH SYNOPSIS\n"
    ".nf\n"
    "\\fBlockstep\\fR \\fICOMMAND\\fR [\\fIMODEL\\fR] [\\fIOPTION\\fR ...]\n"
    "\\fBmpirun \\-np\\fR \\fIN\\fR \\fBlockstep\\fR \\fICOMMAND\\fR ...\n"
    "\\fBsrun \\-\\-mpi=pmix lockstep\\fR \\fICOMMAND\\fR ...\n"
    "\\fBlockstep \\-\\-version\\fR\n"
    "\\fBlockstep \\-\\-completion\\fR bash|zsh|fish\n"
    ".fi\n"
    ".SH DESCRIPTION\n"
    "A job is one process for each GPU.\n"
    "Options keep the names that vLLM and Aphrodite give them.\n"
    "Their other options are accepted with a note, or refused with the reason.\n"
    "A value follows a space or =.\n"
    "\\fB\\-\\-no\\-\\fINAME\\fR clears a flag.\n"
    "Whole numbers take a suffix: 4k is 4000 and 4K is 4096, and likewise M, G and T.\n";

static const char closing[] =
    ".SH ENVIRONMENT\n"
    ".TP\n.BR HF_HOME \", \" HF_TOKEN \", \" HF_HUB_OFFLINE \", \" HF_ENDPOINT\n"
    "As for huggingface_hub, whose cache lockstep shares.\n"
    ".TP\n.BR LOCKSTEP_API_KEY \", \" LOCKSTEP_ADMIN_KEY\n"
    "The keys, if no option gives them.\n"
    ".TP\n.BR CUDA_VISIBLE_DEVICES \", \" NCCL_*\n"
    "Read by each rank.\n"
    ".SH EXIT STATUS\n"
    ".TP\n.B 0\nDone.\n"
    ".TP\n.B 2\nA bad option, model or input file.\n"
    ".TP\n.B 70\nA rank failed or hung.\n"
    ".TP\n.B 74\nOutput could not be written.\n"
    ".TP\n.B 75\nStopped on a signal with work left: run it again.\n"
    ".SH FILES\n"
    "Beside the folder \\fIbin\\fR that holds the program:\n"
    ".TP\n.I share/doc/lockstep/README.md\nThe manual's first page.\n"
    ".TP\n.I share/lockstep/slurm\nScripts for sbatch.\n"
    ".SH EXAMPLES\n"
    ".nf\n"
    "lockstep doctor\n"
    "lockstep serve Qwen/Qwen3\\-32B \\-tp 4 \\-\\-port 8000\n"
    "srun \\-\\-mpi=pmix lockstep batch Qwen/Qwen3\\-8B \\-i in.jsonl \\-o out.jsonl\n"
    ".fi\n"
    ".SH SEE ALSO\n"
    ".BR mpirun (1),\n.BR srun (1)\n";

/* Appends a line of plain text, which roff will not take for a request or set typographically. */
static void append_line(const char *font, const char *text, ls_buffer *out)
{
    ls_buffer_append_text(out, font);
    for (; *text; text++) {
        const char *escape = *text == '-'    ? "\\-"
                             : *text == '\\' ? "\\e"
                             : *text == '\'' ? "\\(aq"
                                             : NULL;
        ls_buffer_append(out, escape ? escape : text, escape ? strlen(escape) : 1);
    }
    ls_buffer_append_text(out, "\\fR\n");
}

static void append_entry(const char *term, const char *meaning, ls_buffer *out)
{
    ls_buffer_append_text(out, ".TP\n");
    append_line("\\fB", term, out);
    append_line("\\&", meaning, out);
}

static void append_option(const ls_option_row *row, ls_buffer *out)
{
    ls_buffer spelling = {0}, meaning = {0};
    ls_help_spelling(row, &spelling);
    ls_help_meaning(row, &meaning);
    if (row->initial)
        ls_buffer_append_format(&meaning, " Default: %s.", row->initial);
    ls_buffer_append_text(&meaning, " Commands: ");
    ls_help_commands(row, &meaning);
    ls_buffer_append_text(&meaning, ".");
    append_entry(spelling.data, meaning.data, out);
    ls_buffer_free(&spelling);
    ls_buffer_free(&meaning);
}

void ls_help_man(ls_buffer *out)
{
    ls_buffer_append_text(out, opening);
    ls_buffer_append_text(out, ".SH COMMANDS\n");
    for (int i = 0; i < LS_CMD_COUNT; i++)
        append_entry(ls_command_table[i].name, ls_command_table[i].summary, out);
    for (const ls_alias_row *row = ls_command_alias_table; row->alias; row++) {
        append_entry(row->alias, "The same as", out);
        append_line("\\fB", row->name, out);
    }
    ls_buffer_append_text(out, ".SH OPTIONS\n");
    for (const ls_option_row *row = ls_option_table; row->name; row++) {
        if (row->heading)
            ls_buffer_append_format(out, ".SS %s\n", row->heading);
        append_option(row, out);
    }
    ls_buffer_append_text(out, closing);
}
