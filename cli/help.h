/* cli/help.h: the option table, for people. All append. */
#pragma once
#include "cli/option_table.h"
#include "common/buffer.h"

/* A command's options; for LS_CMD_COUNT, the commands. */
void ls_help_command(ls_command_id command, ls_buffer *out);

/* Those of a command's options, other engines' too, whose names hold the word. */
void ls_help_topic(ls_command_id command, const char *word, ls_buffer *out);

/* The parts of an option's entry: how it is written, what it does, and which commands take it. */
void ls_help_spelling(const ls_option_row *row, ls_buffer *out);
void ls_help_meaning(const ls_option_row *row, ls_buffer *out);
void ls_help_commands(const ls_option_row *row, ls_buffer *out);

/* docs/options.md */
void ls_help_manual(ls_buffer *out);
