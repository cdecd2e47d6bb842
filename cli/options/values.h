/* cli/options/values.h: from the text of a value to its field of ls_options. */
#pragma once
#include "cli/option_table.h"

/* Checks the text against the row's kind and range. The text outlives *self. */
ls_status ls_option_store(ls_options *self, const ls_option_row *row, const char *text,
                          ls_error *err);

/* Hands the text over to *self, which frees it in the end, and returns it. */
const char *ls_options_keep(ls_options *self, char *text);

void ls_texts_add(ls_texts *self, const char *text);

/* Whether the option's value is a JSON object. */
bool ls_option_is_json(const ls_option_row *row);
