/* cli/options/foreign_table.h: what vLLM and Aphrodite take beyond lockstep's own options, as data.
 * Each table ends in a row of zeros. In a list of values joined by '|', "2:8" stands for the
 * numbers from 2 to 8. */
#pragma once
#include "common/base.h"

typedef enum ls_verdict_on_option {
    LS_NOTED,   /* It changes nothing, and the log says so. */
    LS_REFUSED, /* Unless its value asks for nothing: off, empty, None or one of those listed. */
} ls_verdict_on_option;

/* Options that lockstep does not have. */
typedef struct ls_foreign_row {
    ls_verdict_on_option verdict;
    /* Joined by spaces. "a" is a flag, "a=" takes a value and "a..." several. After the "=" come
     * the values with which a refused option is only noted. */
    const char *options;
    const char *reason; /* "cause" if it is noted; "cause; cure" if it is refused. */
} ls_foreign_row;

/* Another name of an option, whether that is lockstep's own or foreign. */
typedef struct ls_alias_row {
    const char *alias, *name;
} ls_alias_row;

/* Values that other engines take for options that lockstep has. */
typedef struct ls_foreign_value_row {
    const char *names, *values; /* Each joined by '|'. */
    const char *becomes;        /* "": the option counts as left out. NULL: it is refused. */
    const char *reason;         /* NULL if it needs no note. */
} ls_foreign_value_row;

/* An option whose JSON object holds other options. */
typedef struct ls_bundle_row {
    const char *name;
    const char *plain;  /* The options that fields name as they are, joined by '|'. */
    const char *prefix; /* What the names of the other fields lack. */
} ls_bundle_row;

extern const ls_foreign_row ls_foreign_table[];
extern const ls_alias_row ls_alias_table[];
extern const ls_alias_row ls_command_alias_table[];
extern const ls_foreign_value_row ls_foreign_value_table[];
extern const ls_bundle_row ls_bundle_table[];
