/* cli/option_table.h: the commands and their options, as data. */
#pragma once
#include "cli/options.h"

typedef struct ls_command_row {
    const char *name; /* One word or two. */
    const char *summary;
} ls_command_row;

/* Each has a comment that gives its field's type. */
typedef enum ls_option_kind {
    LS_OPTION_FLAG,    /* bool; --no-NAME clears it. */
    LS_OPTION_INTEGER, /* int */
    LS_OPTION_LENGTH,  /* int; "auto" and -1 are taken too, as -1. */
    LS_OPTION_WIDE,    /* int64_t */
    LS_OPTION_REAL,    /* double */
    LS_OPTION_NUMBERS, /* ls_numbers, written with commas. */
    LS_OPTION_CHOICE,  /* int: the place of the word among those of `value`. */
    LS_OPTION_TEXT,    /* const char * */
    LS_OPTION_TEXTS,   /* ls_texts */
} ls_option_kind;

typedef struct ls_option_row {
    const char *name;
    unsigned commands; /* Bit c: it applies to command c. */
    ls_option_kind kind;
    size_t offset;     /* In ls_options. */
    const char *value; /* What --help calls the value; for a choice, its words joined by '|'. */
    double least, most;
    const char *help;
    const char *initial; /* The default, as it would be typed; or NULL. */
    const char *letters; /* A short form, without its dash; or NULL. */
    unsigned required;   /* By these commands. */
    const char *alone;   /* The value if none follows the option; or NULL, if one must. */
    const char *heading; /* Of the rows from this one on; or NULL. */
} ls_option_row;

static inline bool ls_option_is_on_by_default(const ls_option_row *row)
{
    return row->kind == LS_OPTION_FLAG && row->initial;
}

/* By ls_command_id. */
extern const ls_command_row ls_command_table[LS_CMD_COUNT];

/* Ends in a row of zeros. */
extern const ls_option_row ls_option_table[];
