/* coordinator/jinja/values/value.h: Python's values, as far as a sandboxed template can tell.
 * They are copied freely. Only objects ever change, so the others share their storage. */
#pragma once
#include "coordinator/jinja/values/text.h"

typedef enum __attribute__((packed)) jinja_kind {
    JINJA_ABSENT,    /* No value: an argument left out, a variable not yet set, a failed lookup. */
    JINJA_UNDEFINED, /* text, owner. */
    JINJA_NONE,
    JINJA_BOOLEAN, /* integer. */
    JINJA_INTEGER, /* integer. */
    JINJA_FLOAT,   /* real. */
    JINJA_STRING,  /* text. */
    JINJA_LIST,    /* items, count. */
    JINJA_TUPLE,   /* items, count. */
    JINJA_DICT,    /* count pairs in items, each a key and then its value, oldest first. */
    JINJA_KEYS,    /* The three views of a dict keep its fields. */
    JINJA_VALUES,
    JINJA_ITEMS,
    JINJA_RANGE,  /* range, count. */
    JINJA_OBJECT, /* object. */
} jinja_kind;

typedef struct jinja_range {
    int64_t start, stop, step;
} jinja_range;

typedef struct jinja_value {
    jinja_kind kind;
    /* What lacked the attribute named by an undefined's text. JINJA_ABSENT: the text names a
     * variable. JINJA_UNDEFINED: the text is the whole explanation. */
    jinja_kind owner;
    bool is_markup;   /* A string from `safe` or `escape`: it escapes whatever is added to it. */
    bool is_group;    /* A tuple from `groupby`, whose items have names. */
    bool is_growable; /* A string or a list from `+`; see arithmetic.c. */
    union {
        int64_t integer;
        double real;
        jinja_text text;
        struct jinja_object *object;
        struct {
            union {
                const struct jinja_value *items;
                const jinja_range *range;
            };
            size_t count;
        };
    };
} jinja_value;

/* One call of a function, a method, a filter or a test. The arguments are borrowed. */
typedef struct jinja_call {
    jinja_run *run;
    jinja_value self; /* What is called, filtered or tested; a method's owner. */
    const jinja_value *arguments;
    size_t count;
    jinja_value keywords; /* A dict, which may be kept. */
    int variant;          /* Tells apart the builtins that share a function. */
} jinja_call;

/* The first member of a namespace, a loop, a generator or anything that can be called. */
typedef struct jinja_object {
    const struct jinja_class *class;
} jinja_object;

/* All but the name are optional. */
typedef struct jinja_class {
    const char *name;
    jinja_value (*attribute)(jinja_run *run, jinja_object *self, jinja_text name); /* Or absent. */
    jinja_value (*call)(const jinja_call *call);
    jinja_value (*next)(jinja_run *run, jinja_object *self); /* Absent at the end. */
    size_t (*length)(jinja_run *run, jinja_object *self);
    void (*write)(jinja_writer *out, jinja_object *self);
    const struct jinja_builtin *methods;
} jinja_class;

jinja_value jinja_absent(void);
jinja_value jinja_none(void);
jinja_value jinja_boolean(bool truth);
jinja_value jinja_integer(int64_t integer);
jinja_value jinja_float(double real);
jinja_value jinja_string(jinja_text text);
jinja_value jinja_string_of(const char *string);
jinja_value jinja_object_value(jinja_object *object);

/* Markup if the model is. */
jinja_value jinja_string_like(jinja_value model, jinja_text text);

/* A list, a tuple or a dict that keeps these items. */
jinja_value jinja_collection(jinja_kind kind, const jinja_value *items, size_t count);

/* A tuple of a copy of these items. */
jinja_value jinja_tuple(jinja_run *run, const jinja_value *items, size_t count);

jinja_value jinja_undefined(const char *explanation);
jinja_value jinja_undefined_name(jinja_kind owner, jinja_text name);

bool jinja_is_integer(jinja_value value); /* Booleans count, here and in jinja_is_number. */
bool jinja_is_number(jinja_value value);
bool jinja_is_array(jinja_value value);   /* A list or a tuple. */
bool jinja_is_nothing(jinja_value value); /* Absent or None. */
bool jinja_is_true(jinja_value value);

/* Python's name for the type. */
const char *jinja_type_name(jinja_value value);

/* Fails, saying what was missing, if the value is undefined. */
void jinja_require_defined(jinja_run *run, jinja_value value);

/* Fails with "expected WHAT, not TYPE", or as jinja_require_defined does. */
__attribute__((noreturn)) void jinja_fail_type(jinja_run *run, const char *what, jinja_value value);

/* These fail on any other type. */
int64_t jinja_as_integer(jinja_run *run, jinja_value value);
double jinja_as_float(jinja_run *run, jinja_value value);
jinja_text jinja_as_text(jinja_run *run, jinja_value value);

/* Collects the items of a list or a tuple, or the pairs of a dict. {run} is empty. */
typedef struct jinja_builder {
    jinja_run *run;
    jinja_value *items;
    size_t count, capacity;
} jinja_builder;

void jinja_append(jinja_builder *builder, jinja_value item);
jinja_value jinja_built(const jinja_builder *builder, jinja_kind kind);
