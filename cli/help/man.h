/* cli/help/man.h: the option table as a man page. */
#pragma once
#include "common/buffer.h"

/* Appends lockstep.1. */
void ls_help_man(ls_buffer *out);
