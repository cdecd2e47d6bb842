/* coordinator/jinja/syntax/tree.h: a parsed template. Every child is a list, linked by next. */
#pragma once
#include "coordinator/jinja/library/builtin.h"

/* Each with the fields that it uses. */
typedef enum jinja_node_kind {
    /* Expressions. */
    JINJA_NODE_CONSTANT,    /* value. */
    JINJA_NODE_NAME,        /* name, variable. */
    JINJA_NODE_COLLECTION,  /* operands; variant is the jinja_kind. A dict's come in pairs. */
    JINJA_NODE_ATTRIBUTE,   /* subject.name. */
    JINJA_NODE_ITEM,        /* subject[operands]. */
    JINJA_NODE_SLICE,       /* subject[three operands]. */
    JINJA_NODE_CALL,        /* subject(operands). */
    JINJA_NODE_FILTER,      /* subject | name(operands); builtin, if there is one of that name. */
    JINJA_NODE_TEST,        /* subject is name(operands); likewise. */
    JINJA_NODE_NOT,         /* subject. */
    JINJA_NODE_MINUS,       /* subject. */
    JINJA_NODE_PLUS,        /* subject. */
    JINJA_NODE_AND,         /* subject, operands. */
    JINJA_NODE_OR,          /* subject, operands. */
    JINJA_NODE_ARITHMETIC,  /* subject, operands; variant is the jinja_operator. */
    JINJA_NODE_CONCATENATE, /* subject ~ operands. */
    JINJA_NODE_COMPARE,     /* subject, then a chain of relations in operands. */
    JINJA_NODE_CONDITIONAL, /* body if subject else otherwise. */
    JINJA_NODE_MACRO,       /* name, parameters in target, body. A function. */
    JINJA_NODE_CAPTURED,    /* What the body of the enclosing capture wrote. */

    /* Parts of expressions. */
    JINJA_NODE_RELATION,       /* subject; variant is the jinja_relation. */
    JINJA_NODE_KEYWORD,        /* name=subject. */
    JINJA_NODE_SPREAD,         /* *subject. */
    JINJA_NODE_SPREAD_KEYWORD, /* **subject. */
    JINJA_NODE_PARAMETER,      /* name, variable; subject is its default. */

    /* Statements. A target is a name, a namespace's attribute or a tuple of targets. */
    JINJA_NODE_TEMPLATE, /* body. A function. */
    JINJA_NODE_PRINT,    /* operands. */
    JINJA_NODE_SET,      /* target = subject. */
    JINJA_NODE_IF,       /* subject, body, otherwise. */
    JINJA_NODE_FOR,      /* target in subject, a guard in operands, body, otherwise; variable is
                          * `loop`. With a variant it is recursive, and a function. */
    JINJA_NODE_GUARD,    /* The `if` of a for: subject, with its own copy of the target. */
    JINJA_NODE_WITH,     /* Each target = its operand, body. */
    JINJA_NODE_BLOCK,    /* body. With a variant it is scoped. */
    JINJA_NODE_CAPTURE,  /* A set or filter block: body, then subject, which is assigned to target
                          * or, with none, printed. */
    JINJA_NODE_BREAK,
    JINJA_NODE_CONTINUE,
} jinja_node_kind;

/* What a variable holds each time its scope is entered. */
typedef enum jinja_start {
    JINJA_START_EMPTY,
    JINJA_START_GIVEN, /* The render's variable of that name, or else the global. */
    JINJA_START_OUTER, /* A copy of the variable that it hides. */
} jinja_start;

typedef struct jinja_variable {
    jinja_text name;
    int level, slot; /* How many functions deep it is, and where in that function's frame. */
    jinja_start start;
    bool is_implied; /* `loop`, `caller`, `varargs` or `kwargs`, which nothing declares. */
    bool is_read;
    struct jinja_variable *outer; /* The one it hides, or NULL. */
    struct jinja_variable *next;  /* In its scope. */
} jinja_variable;

typedef struct jinja_node {
    jinja_node_kind kind;
    int line;
    int variant;
    int slot_count; /* Of a function. */
    jinja_text name;
    jinja_value value;
    const jinja_builtin *builtin;
    jinja_variable *variable;
    jinja_variable *scope; /* The variables of a statement, or macro, that has its own. */
    struct jinja_node *target, *subject, *operands, *body, *otherwise, *next;
} jinja_node;
