/* coordinator/tools/toolset.h: a chat request's tools, tool_choice and parallel_tool_calls. */
#pragma once
#include "coordinator/tools/style.h"
#include "transport/zmq/protocol.h"

#define LS_TOOLS_MAX 1024
#define LS_TOOL_NAME_BYTES_MAX 256

typedef enum ls_tool_choice {
    LS_TOOLS_NONE,
    LS_TOOLS_AUTO,
    LS_TOOLS_REQUIRED,
    LS_TOOLS_NAMED,
} ls_tool_choice;

/* Starts as {0}; free it even after a failure. */
typedef struct ls_toolset {
    ls_tool_choice choice; /* With LS_TOOLS_NONE, nothing else is set. */
    const ls_tool_style *style;
    bool single;   /* The answer ends with its first call. */
    bool strict;   /* Even the calls that the model chooses to make must fit the tools. */
    bool at_start; /* An answer that starts with anything else has no calls. */
    /* For each function that may be called, by name: its parameters that are strings, as keys. */
    json_t *functions;
    size_t weight; /* About what it holds in memory, in bytes. */
} ls_toolset;

/* `style` is the model's, or NULL. Without allow_auto, a model never chooses whether to call. */
ls_status ls_toolset_read(const json_t *body, const ls_tool_style *style, bool allow_auto,
                          ls_toolset *out, ls_refusal *refusal);
void ls_toolset_free(ls_toolset *self);

/* Whether an item of `tools` may be called, and then only with arguments that fit its schema. */
bool ls_tool_is_enforced(const ls_toolset *self, const json_t *tool);

/* The function that an item of `tools` describes, borrowed. */
json_t *ls_tool_function(const json_t *tool);

/* Whether a byte may be part of a function's name. */
bool ls_is_name_byte(int byte);
