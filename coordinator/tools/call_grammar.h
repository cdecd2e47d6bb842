/* coordinator/tools/call_grammar.h: the grammars that make a model call tools as it was asked to.
 * `tools` is the array that the toolset was read from; the specs borrow from both. */
#pragma once
#include "coordinator/tools/specs.h"
#include "coordinator/tools/toolset.h"

/* The arguments of one tool: by its schema, unless the model chooses and the tool is not strict. */
ls_grammar_spec ls_spec_arguments(ls_specs *specs, const ls_toolset *set, const json_t *tool);

/* An answer that is nothing but calls. */
ls_grammar_spec ls_spec_calls(ls_specs *specs, const ls_toolset *set, const json_t *tools);

/* Any answer whose calls, if it has some, fit the tools. */
ls_grammar_spec ls_spec_text_and_calls(ls_specs *specs, const ls_toolset *set, const json_t *tools);
