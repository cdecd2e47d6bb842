/* coordinator/jinja/syntax/scopes.h: decides which variable each name means.
 *
 * Jinja does this before it renders, and the result shows: `set` makes a variable of the whole
 * scope that it is in, which starts each pass as a copy of the one it hides. Loops, macros, with,
 * set and filter blocks are scopes; `if` is not. */
#pragma once
#include "coordinator/jinja/syntax/tree.h"

/* Fills in variable, scope, slot_count and builtin throughout the tree. Returns a list of the names
 * of the variables, attributes and keys that its loops go over. */
jinja_value jinja_bind_names(jinja_run *run, jinja_node *root);
