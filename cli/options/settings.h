/* cli/options/settings.h: options as they were given, on the command line or in a file, before they
 * take effect. Only an option's last use counts, so a refused one can be taken back. */
#pragma once
#include "cli/options/names.h"

typedef struct ls_setting {
    ls_option_name option;
    ls_texts values; /* They outlive the ls_options. A flag has one, "true" or "false". */
    int line;        /* In the file of --config; 0 on the command line. */
} ls_setting;

typedef struct ls_settings {
    ls_options *options; /* Borrowed. */
    int count;
    ls_setting *items; /* One for each option. */
} ls_settings;

/* By the usual name; or NULL. */
ls_setting *ls_settings_find(const ls_settings *self, const char *name);

/* Replaces the option's value or, if it takes several, adds to them. The command line prevails over
 * the file, and comes first. */
ls_status ls_settings_add(ls_settings *self, const ls_option_name *option, const char *value,
                          int line, ls_error *err);

/* vLLM's --name.a.b VALUE, where path is ".a.b": sets one field of the option's JSON object. With
 * a final '+', it appends to a list. */
ls_status ls_settings_add_field(ls_settings *self, const ls_option_name *option, const char *path,
                                const char *value, ls_error *err);

/* Stores them all in the options, with notes on those that change nothing. */
ls_status ls_settings_apply(ls_settings *self, ls_error *err);

/* Puts the place in the file before the message of a failure, if line is not 0. */
ls_status ls_settings_locate(const ls_settings *self, int line, ls_status status, ls_error *err);

void ls_settings_free(ls_settings *self);
