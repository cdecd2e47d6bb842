/* coordinator/front/reply/format.h: a choice as OpenAI's API spells it, in msgpack. */
#pragma once
#include "coordinator/front/reply/choice.h"

/* An item of `choices`, in a chunk or a whole response, is a map of `index` and these members. */
int ls_choice_member_count(const ls_choice *choice);
void ls_choice_pack_members(const ls_choice *choice, ls_buffer *out);

/* The value of vLLM's prompt_logprobs, which a chat has beside its choices and not in them. */
void ls_choice_pack_prompt_logprobs(const ls_choice *choice, ls_buffer *out);
