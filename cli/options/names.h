/* cli/options/names.h: what the name of an option stands for, in whichever table. */
#pragma once
#include "cli/option_table.h"
#include "cli/options/foreign_table.h"
#include "common/words.h"

typedef enum ls_arity {
    LS_ARITY_NONE, /* A flag, which true or false may follow. */
    LS_ARITY_ONE,
    LS_ARITY_MANY,
} ls_arity;

typedef struct ls_option_name {
    char name[LS_NAME_SIZE]; /* The usual one. */
    ls_arity arity;
    bool negated; /* As in --no-enable-x, or --disable-x for --enable-x. */
    /* One of these three is set. */
    const ls_option_row *row;
    const ls_foreign_row *foreign;
    const ls_bundle_row *bundle;
    char harmless[LS_NAME_SIZE]; /* The values that a foreign row lists for it. */
} ls_option_name;

/* Of "--top_p=0.9", "--top-p.x" and "top_p", that is "top-p". Returns what follows it. */
const char *ls_option_name_read(const char *word, char name[LS_NAME_SIZE]);

/* Takes any spelling. */
bool ls_option_name_find(const char *typed, ls_option_name *out);

/* The same for an option that the command is to take: the failure says what may have been meant. */
ls_status ls_option_name_resolve(const char *typed, ls_command_id command, ls_option_name *out,
                                 ls_error *err);

/* Steps through the options of a foreign row; *at starts as row->options. */
bool ls_option_name_next(const ls_foreign_row *row, const char **at, ls_option_name *out);

/* lockstep's own, by its usual name or its letters; or NULL. */
const ls_option_row *ls_option_row_find(const char *name);

static inline bool ls_option_applies(const ls_option_row *row, ls_command_id command)
{
    return row->commands >> command & 1;
}

/* Other engines' options go wherever a model does. */
bool ls_option_takes_foreign(ls_command_id command);
