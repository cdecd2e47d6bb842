/* coordinator/front/read/field_table.h: every field that a body may have. Private to fields.c. */
#pragma once
#include "coordinator/front/read/fields.h"

/* The objects within a body that have fields of their own. */
enum {
    LS_FORM_STREAM_OPTIONS = LS_FORM_EMPTY << 1,
    LS_FORM_STRUCTURED_OUTPUTS = LS_FORM_EMPTY << 2,
};

typedef enum ls_field_type {
    LS_FIELD_BOOLEAN,
    LS_FIELD_INT64,
    LS_FIELD_INT32,
    LS_FIELD_FLOAT,
    LS_FIELD_TEXT,
    LS_FIELD_LIST,
    LS_FIELD_TEXT_OR_LIST,
    LS_FIELD_OBJECT,
    LS_FIELD_ANY,
    LS_FIELD_UNSUPPORTED, /* Refused unless it is neutral. */
} ls_field_type;

typedef struct ls_field_row {
    const char *name;
    unsigned forms;
    ls_field_type type;
    ptrdiff_t offset;    /* In ls_body_fields; -1 if it is not kept. */
    double least, most;  /* Of a number; `most` also bounds the size of any other value. */
    const char *neutral; /* The values that change nothing, as a JSON array ... */
    const char *reason;  /* ... and why there are no others. */
} ls_field_row;

/* Ends in a row without a name. */
extern const ls_field_row ls_field_table[];
