/* coordinator/front/reply/format.h: a choice as OpenAI's API spells it, in msgpack. */
#pragma once
#include "coordinator/front/reply/choice.h"

/* Appends what is unsent of it, as an item of `choices` in a chunk or a whole response. */
void ls_format_choice(const ls_choice *choice, ls_buffer *out);
