/* checkpoint/formats/table.h: every format that safetensors checkpoints come in. */
#pragma once
#include "checkpoint/weights/format.h"

/* NULL follows the last. */
extern const ls_format *const ls_formats[];

/* By its name or an alias, in any case. NULL if there is none. */
const ls_format *ls_format_find(const char *name);

/* "gptq, awq, ...", for messages. */
typedef struct ls_format_names {
    char text[256];
} ls_format_names;

ls_format_names ls_format_list(void);

/* These are not in the table: plain weights, rounded as they are loaded. */
extern const ls_format ls_format_round_4bit, ls_format_round_8bit, ls_format_round_fp8;
