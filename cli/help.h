/* cli/help.h: the option table, for people. Both append. */
#pragma once
#include "cli/options.h"
#include "common/buffer.h"

/* A command's options; for LS_CMD_COUNT, the commands. */
void ls_help_command(ls_command_id command, ls_buffer *out);

/* docs/options.md */
void ls_help_manual(ls_buffer *out);
