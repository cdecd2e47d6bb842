/* coordinator/tools/calls_private.h: what the readers of each syntax share. */
#pragma once
#include "coordinator/tools/calls.h"
#include "coordinator/tools/cursor.h"

/* Reads on from the cursor, and may choose the next step. False: it needs more text. */
typedef bool ls_calls_step(ls_calls *self);

struct ls_calls {
    const ls_toolset *tools;
    ls_cursor cursor;
    ls_calls_step *step;
    ls_buffer *content; /* During a push. */
    ls_buffer gap;      /* White space that is content only if more content follows. */
    bool has_content;
    ls_buffer news; /* Of ls_call_news. */
    int32_t count;
    bool whole;

    bool marked; /* An open marker came before, so any name will do. */
    bool listed; /* A '[' came before. */

    /* The call being read. Until it has begun, the cursor keeps all of its text. */
    bool begun;
    bool braced; /* It is a JSON object. */
    ls_buffer name;
    ls_buffer arguments; /* Those that cannot be passed on as they come. */
    ls_buffer word;      /* The key or name being read. */
    int member;          /* JSON: which key it was. XML: how many parameters there were. */
    size_t depth;
    bool quoted, escaped;
};

/* In calls.c. The three that return true set the next step, and so can end one. */
bool ls_calls_begin(ls_calls *self); /* False if the name will not do. */
ls_buffer *ls_calls_arguments(ls_calls *self);
bool ls_calls_go(ls_calls *self, ls_calls_step *step);
bool ls_calls_end(ls_calls *self);     /* Drops the text that the cursor keeps. */
bool ls_calls_give_up(ls_calls *self); /* Makes it content. */

/* Reads on into self->word, and returns the byte after the name, or -1 if there is none yet. */
int ls_calls_read_word(ls_calls *self);

/* The first steps of each syntax: after '{', at the name, and after "<function=". */
ls_calls_step ls_calls_read_object, ls_calls_read_named, ls_calls_read_xml;
