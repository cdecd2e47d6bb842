/* coordinator/jinja/render/render.h: walks a tree whose names are bound. */
#pragma once
#include "coordinator/jinja/syntax/tree.h"

/* given is a dict of variables. */
jinja_text jinja_render(jinja_run *run, const jinja_node *root, jinja_value given);

/* The rest is what the renderer's own files share. */

/* One call of a function: the template, a macro or a recursive loop. It lives in the arena, since
 * a macro defined in it may be called after it returns. */
typedef struct jinja_frame {
    jinja_run *run;
    jinja_value given;
    struct jinja_frame *parent; /* The frame that the function was defined in. */
    int level;
    jinja_writer out;
    jinja_text captured;
    jinja_value slots[];
} jinja_frame;

jinja_frame *jinja_new_frame(jinja_frame *parent, const jinja_node *function);

/* Where the variable is kept. Absent until it is set. */
jinja_value *jinja_slot(jinja_frame *frame, const jinja_variable *variable);

/* Gives the variables of the node's scope their starting values. */
void jinja_open_scope(jinja_frame *frame, const jinja_node *node);

void jinja_assign(jinja_frame *frame, const jinja_node *target, jinja_value value);

/* Never absent. */
jinja_value jinja_evaluate(jinja_frame *frame, const jinja_node *node);

/* How statements ended. */
typedef enum jinja_flow {
    JINJA_ONWARD,
    JINJA_BREAK,
    JINJA_CONTINUE,
} jinja_flow;

/* The statement and those after it, which write to frame->out. */
jinja_flow jinja_execute(jinja_frame *frame, const jinja_node *statements);

jinja_flow jinja_execute_for(jinja_frame *frame, const jinja_node *node);
jinja_value jinja_make_macro(jinja_frame *frame, const jinja_node *node);
