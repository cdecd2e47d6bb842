/* coordinator/jinja/jinja.h: the Jinja language, as transformers sets it up for chat templates:
 * sandboxed and immutable, with trim_blocks, lstrip_blocks, loop controls and its own additions.
 *
 * Inside, each folder builds on those before it: values/ (Python's data model), library/ (filters,
 * tests, methods, globals), syntax/ (text to a tree), render/ (the tree to text).
 * A compiled template never changes, so any number of threads may render it. */
#pragma once
#include <jansson.h>

#include "common/buffer.h"
#include "common/status.h"

/* What one compilation or one render may use. */
enum {
    LS_JINJA_STEPS_MAX = 100 * 1000 * 1000, /* An operation, an item or a few bytes scanned. */
    LS_JINJA_DEPTH_MAX = 1000,              /* Tags, expressions, calls and data, nested. */
    LS_JINJA_MEMORY_MAX = 256 << 20,
    LS_JINJA_TEXT_MAX = 32 << 20, /* Bytes of the output, or of any string. */
};

typedef struct ls_jinja ls_jinja;

/* Copies the source. Fails with LS_ERR_INPUT and a message that starts "line N: ".
 * The caller owns *out, which is NULL on failure. */
ls_status ls_jinja_compile(const char *source, size_t size, ls_jinja **out, ls_error *err);

/* Appends the text, valid UTF-8, for an object of variables. Fails as ls_jinja_compile does,
 * leaving out as it was. */
ls_status ls_jinja_render(const ls_jinja *self, const json_t *variables, ls_buffer *out,
                          ls_error *err);

/* Whether some loop goes over a variable, an attribute or a key of this name. */
bool ls_jinja_loops_over(const ls_jinja *self, const char *name);

/* Frees and clears *self, which may already be NULL. */
void ls_jinja_destroy(ls_jinja **self);
