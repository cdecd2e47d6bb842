/* coordinator/tools/style.h: how model families write tool calls and reasoning. */
#pragma once
#include "coordinator/text/chat_template.h"

typedef struct ls_tool_style {
    const char *name;
    const char *sign; /* What its templates write around a call, without white space. */

    /* Reading. */
    const char *open, *close; /* Markers around calls. Either may be NULL. */
    bool bare;                /* An answer that starts with a JSON object may be a call too. */
    bool word;                /* After the marker may come NAME[ARGS]{...}. */
    bool xml;                 /* After the marker may come <function=NAME>. */
    bool short_ids;           /* Its templates insist on ids of nine letters and digits. */

    /* Forcing: first, then calls with `between`, then last. A call is head NAME middle {...} tail.
     * The first head begins with the open marker, unless `first` does. */
    const char *first, *head, *middle, *tail, *last;
    const char *between; /* NULL: its templates take one call a message. */
} ls_tool_style;

typedef struct ls_reasoning_style {
    const char *open, *close;
} ls_reasoning_style;

/* For forced calls where the model has no style of its own. */
extern const ls_tool_style ls_tool_style_plain;

/* `name` is --tool-call-parser; NULL takes the style in which the template writes a call, and
 * gives NULL if that is none of ours. The template may be NULL. *out is static. */
ls_status ls_tool_style_choose(const char *name, const ls_chat_template *template,
                               const ls_tool_style **out, ls_error *err);

/* Whether the parser must see this special token, which a reply would otherwise leave out. */
bool ls_tool_style_has_marker(const ls_tool_style *self, const char *token);

/* `name` is --reasoning-parser; NULL or "" gives NULL. *out is static. */
ls_status ls_reasoning_style_choose(const char *name, const ls_reasoning_style **out,
                                    ls_error *err);
