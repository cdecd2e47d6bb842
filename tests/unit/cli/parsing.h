/* For the tests of options. */
#pragma once
#include "cli/options.h"

extern ls_error err;
extern ls_options options; /* Of the last line. */

/* Splits the line at spaces. */
ls_status parse(const char *format, ...) LS_PRINTF(1, 2);

/* Whether one of the last line's notes holds the text. */
bool noted(const char *text);
