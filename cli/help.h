/* cli/help.h: the option table, for people. All append. */
#pragma once
#include "cli/options.h"
#include "common/buffer.h"

/* A command's options; for LS_CMD_COUNT, the commands. */
void ls_help_command(ls_command_id command, ls_buffer *out);

/* Those of a command's options, other engines' too, whose names hold the word. */
void ls_help_topic(ls_command_id command, const char *word, ls_buffer *out);

/* docs/options.md */
void ls_help_manual(ls_buffer *out);
