/* cli/help/completion.h: the option table as a completion script. */
#pragma once
#include "common/buffer.h"
#include "common/status.h"

/* Appends the script for bash, zsh or fish, and refuses any other shell. */
ls_status ls_help_completion(const char *shell, ls_buffer *out, ls_error *err);
