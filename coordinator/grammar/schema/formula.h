/* coordinator/grammar/schema/formula.h: statements about a JSON value, stored once each. */
#pragma once
#include "coordinator/grammar/schema/schema.h"
#include "coordinator/grammar/terms/characters.h"

typedef int32_t formula;
typedef int32_t word; /* A string, a number in plain decimals, or null, true or false. */

enum {
    FORMULA_FALSE,
    FORMULA_TRUE,
};

typedef enum value_type {
    TYPE_CONSTANT, /* null, true and false */
    TYPE_NUMBER,
    TYPE_STRING,
    TYPE_ARRAY,
    TYPE_OBJECT,
    TYPE_COUNT,
} value_type;

/* With their arguments. */
typedef enum formula_kind {
    FORM_ANY, /* parts, in the schema's order */
    FORM_ALL,
    /* These four are gone once a formula is restricted to a type. */
    FORM_ONE,  /* parts: exactly one holds */
    FORM_NOT,  /* part */
    FORM_WHEN, /* type, part: the value is of another type, or the part holds */
    FORM_REF,  /* index of a target */
    /* The rest are literals, and stand under a FORM_WHEN. */
    FORM_AMONG,  /* whether it holds, then sorted words */
    FORM_TEST,   /* whether it holds, test_kind, word */
    FORM_UNIQUE, /* the word for its place */
    FORM_SOME,   /* see `counting`: the claim holds for at least `count` of those selected */
    FORM_MOST,   /* the claim fails for at most `count` of those selected */
} formula_kind;

typedef enum test_kind {
    TEST_PATTERN,
    TEST_FORMAT,
    TEST_INTEGER,
    TEST_MINIMUM,
    TEST_MAXIMUM,
    TEST_MULTIPLE,
} test_kind;

typedef enum selector {
    SELECT_FROM,  /* Items from this index on. From 0 also selects all members, or characters. */
    SELECT_INDEX, /* The item with this index. */
    SELECT_NAME,  /* The member with this word as its name. */
    SELECT_KEYS,  /* The members whose names satisfy this formula. */
} selector;

/* `required` is SOME {NAME, name, TRUE, 1}; `maxItems` is MOST {FROM, 0, FALSE, count}. */
typedef struct counting {
    int32_t kind, selector, which;
    formula claim;
    int32_t count;
} counting;

/* A value within the schema. */
typedef struct place {
    const json_t *json;
    const struct place *parent;
    const char *key; /* Or NULL, for an item. */
    size_t index;
    const char *base; /* The URI that references are relative to. */
} place;

typedef struct word_facts {
    ls_slice text;      /* With a NUL after it. */
    const place *place; /* Where it first stood as a keyword's value, for messages. */
} word_facts;

typedef struct compiler {
    term_store *s;
    grammar_run *run;
    schema_tables *tables;
    int32_t mark;
    term space, character;

    const place *root;
    int draft; /* 4, 6, 7, 2019 or 2020. */
    struct {
        word_facts *at;
        size_t count;
    } words;
    struct {
        const place **at;
        size_t count;
    } targets, resources;
    bool indexed; /* Whether `resources` has been filled. */
    struct {
        struct container_state **at;
        size_t count;
    } states;
} compiler;

/* Questions whose answers are kept, so that each is worked out once. */
typedef enum question {
    ASK_RESTRICTED,
    ASK_TARGET,
    ASK_TARGET_FORMULA,
    ASK_RESOURCE,
    ASK_WORD_TERM,
    ASK_SCALAR_TERM,
    ASK_TEST_TERM,
    ASK_NUMBER_SYNTAX,
    ASK_IMPLIES,
    ASK_VALUE_TERM,
    ASK_CONTAINER_TERM,
    ASK_STATE,
} question;

enum {
    UNANSWERED = -1
};

/* An index for ANSWER, which is UNANSWERED at first. Compute an answer before assigning it. */
int32_t ask(compiler *c, question what, int32_t first, int32_t second, int32_t third);
#define ANSWER(c, asked) ((c)->tables->answers.at[asked])

LS_PORTABLE int32_t keep_answer(compiler *c, int32_t asked, int32_t answer)
{
    return ANSWER(c, asked) = answer;
}

word word_of(compiler *c, ls_slice text);

LS_PORTABLE formula_kind formula_kind_of(const compiler *c, formula f)
{
    return (formula_kind)pool_key(&c->tables->formulas, f)[0];
}

LS_PORTABLE int32_t formula_arity(const compiler *c, formula f)
{
    return pool_key_size(&c->tables->formulas, f) - 1;
}

LS_PORTABLE int32_t formula_argument(const compiler *c, formula f, int32_t index)
{
    return pool_key(&c->tables->formulas, f)[index + 1];
}

/* A formula that is not of the kind is its own only part. */
LS_PORTABLE int32_t formula_part_count(const compiler *c, formula f, formula_kind kind)
{
    return formula_kind_of(c, f) == kind ? formula_arity(c, f) : 1;
}

LS_PORTABLE formula formula_part(const compiler *c, formula f, formula_kind kind, int32_t index)
{
    return formula_kind_of(c, f) == kind ? formula_argument(c, f, index) : f;
}

LS_PORTABLE bool formula_is_junction(const compiler *c, formula f)
{
    return formula_kind_of(c, f) <= FORM_ALL;
}

/* Only `kind` is set unless it is FORM_SOME or FORM_MOST. */
LS_PORTABLE counting formula_counting(const compiler *c, formula f)
{
    const int32_t *key = pool_key(&c->tables->formulas, f);
    return key[0] < FORM_SOME ? (counting){.kind = key[0]}
                              : (counting){key[0], key[1], key[2], key[3], key[4]};
}

/* Whether it only bounds the number of members, items or characters. */
LS_PORTABLE bool counting_is_size(counting n)
{
    return n.kind >= FORM_SOME && n.selector == SELECT_FROM && n.which == 0 &&
           n.claim == (n.kind == FORM_SOME ? FORMULA_TRUE : FORMULA_FALSE);
}

/* formula.c */

void formulas_start(compiler *c);
formula formula_intern(compiler *c, const int32_t *key, size_t size);
#define FORMULA_MAKE(c, ...)                                                                       \
    formula_intern(c, (const int32_t[]){__VA_ARGS__}, LS_COUNT(((const int32_t[]){__VA_ARGS__})))

/* Pops the store's stack down to `base`, and returns the FORM_ANY or FORM_ALL of what was there. */
formula formula_gather(compiler *c, formula_kind kind, size_t base);
formula formula_join(compiler *c, formula_kind kind, id_list parts);
formula formula_and(compiler *c, formula a, formula b);
formula formula_or(compiler *c, formula a, formula b);
bool formula_has_conjunct(compiler *c, formula f, formula part);
formula formula_not(compiler *c, formula f);
formula formula_when(compiler *c, value_type type, formula f);
formula formula_only(compiler *c, value_type type, formula f); /* It is of the type, and f holds. */
formula formula_among(compiler *c, id_list words);             /* Sorts them. */
formula formula_count(compiler *c, counting n);

/* What the formula says of values of one type, as junctions of literals. */
formula formula_restrict(compiler *c, formula f, value_type type);

/* The bounds on size among the conjuncts of a restricted formula, and the other conjuncts. */
typedef struct sized {
    int32_t min, max;
    formula rest;
} sized;
sized formula_sized(compiler *c, formula f);

/* read.c */

formula schema_read(compiler *c, const place *at);

/* places.c */

const place *place_root(compiler *c, const json_t *schema);
const place *place_member(compiler *c, const place *parent, const char *key); /* NULL if absent. */
const place *place_item(compiler *c, const place *parent, size_t index);
const char *place_path(compiler *c, const place *at); /* As "#/properties/name". */

/* Names the keyword and its place, then the problem, which is "cause; cure". */
__attribute__((noreturn)) void place_fail(compiler *c, const place *keyword, const char *problem);

/* The index of the target of a $ref. */
int32_t place_resolve(compiler *c, const place *reference);

/* scalars.c. These take restricted formulas. */

/* The texts that surely satisfy it; for strings, without quotes. May be unsettled. */
term scalar_term(compiler *c, formula f, value_type type);
bool scalar_holds(compiler *c, formula f, word value);

/* The words that surely satisfy it; false, if none of its conjuncts lists words. */
bool scalar_list(compiler *c, formula f, value_type type, id_list *out);

/* numbers.c */

word number_word(compiler *c, const json_t *number);
term number_any(compiler *c);
term number_test(compiler *c, test_kind kind, word operand, bool holds);

/* formats.c */

/* A regex for strings that are surely of the format; NULL if JSON Schema does not define it. */
const char *format_pattern(const char *name);

/* implies.c */

/* True only if whatever is written for `given` satisfies `claim`. It may miss a proof. */
bool formula_implies(compiler *c, formula given, formula claim);

/* A restricted formula for objects or arrays, without the choices that the rest of it settles. */
formula formula_prune(compiler *c, formula f);

/* members.c */

/* One member or item, as selectors see it. SELECT_KEYS is one whose name no literal mentions. */
typedef struct member {
    selector selector;
    int32_t which;
} member;

/* Whether the literal must be taken to count the member. In doubt, whichever is stricter. */
bool member_is_counted(compiler *c, member m, counting n);

/* Pushes the literals of a restricted formula on the store's stack, each once and in order.
 * Returns the height to which the caller pops it. */
size_t formula_push_literals(compiler *c, formula f);

/* Whether it holds if no more members come. */
bool members_may_end(compiler *c, formula f);

/* What is left to satisfy, if the member is left out. */
formula member_skip(compiler *c, formula f, member m);

/* The ways to write a member: a formula for its value, and what is then left to satisfy. */
typedef struct member_ways {
    struct member_way {
        formula value, rest;
    } * at;
    size_t count;
} member_ways;
member_ways member_write(compiler *c, formula f, member m);

/* Splits the names that satisfy `keys` into kinds that the selectors of `f` cannot tell apart. */
id_list member_kinds(compiler *c, formula f, formula keys);

/* containers.c */

/* The texts of values that satisfy the formula. Its rules are defined by containers_finish. */
term value_term(compiler *c, formula f);
void containers_finish(compiler *c);
