/* cli/options/speculation.h: settles what the options of speculative decoding ask for. */
#pragma once
#include "cli/options.h"

/* Afterwards the method is LS_METHOD_AUTO exactly if there are no tokens to speculate, the model is
 * NULL unless it is LS_METHOD_MODEL, and a lookup has both its bounds. */
ls_status ls_speculation_options_settle(ls_options *options, ls_error *err);

/* A shallow copy in which the draft model takes the model's place. */
ls_options ls_options_for_draft(const ls_options *options);
