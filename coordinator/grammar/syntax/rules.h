/* coordinator/grammar/syntax/rules.h: grammars in GBNF and in Lark. */
#pragma once
#include "coordinator/grammar/terms/terms.h"

/* The term of the first rule to match, which needs linking and may be left-recursive. `names` is
 * working memory, which the caller frees after the run. */
term rules_read(term_store *s, key_pool *names, ls_slice text);
