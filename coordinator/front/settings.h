/* coordinator/front/settings.h: the server's options that bear on how requests are read. Each is
 * the command line's of that name; the strings may be NULL. */
#pragma once
#include "common/base.h"

typedef struct ls_request_settings {
    const char *tool_call_parser, *reasoning_parser;
    const char *generation_config, *override_generation_config, *default_chat_template_kwargs;
    bool auto_tool_choice, exclude_tools_when_tool_choice_none;
    bool return_tokens_as_token_ids, force_include_usage, disable_any_whitespace;
    bool ignore_unknown_fields;
} ls_request_settings;
