#include "coordinator/jinja/jinja.h"

#include <stdlib.h>

#include "common/memory.h"
#include "coordinator/jinja/render/render.h"
#include "coordinator/jinja/syntax/parser.h"
#include "coordinator/jinja/syntax/scopes.h"
#include "coordinator/jinja/values/json.h"

struct ls_jinja {
    jinja_arena arena; /* Holds the rest. */
    jinja_node *root;
    jinja_value looped_names;
};

typedef struct compilation {
    jinja_text source;
    ls_jinja *template;
} compilation;

static void compile(jinja_run *run, void *context)
{
    compilation *job = context;
    job->template->root = jinja_parse(run, job->source);
    job->template->looped_names = jinja_bind_names(run, job->template->root);
}

ls_status ls_jinja_compile(const char *source, size_t size, ls_jinja **out, ls_error *err)
{
    *out = LS_NEW(ls_jinja, 1);
    compilation job = {{source, size}, *out};
    ls_status status = jinja_attempt(&job.template->arena, compile, &job, err);
    if (status != LS_OK)
        ls_jinja_destroy(out);
    return status;
}

typedef struct rendering {
    const jinja_node *root;
    const json_t *variables;
    ls_buffer *out;
} rendering;

static void render(jinja_run *run, void *context)
{
    rendering *job = context;
    jinja_text text = jinja_render(run, job->root, jinja_from_json(run, job->variables));
    ls_buffer_append(job->out, text.data, text.size);
}

ls_status ls_jinja_render(const ls_jinja *self, const json_t *variables, ls_buffer *out,
                          ls_error *err)
{
    jinja_arena arena = {0};
    ls_status status = jinja_attempt(&arena, render, &(rendering){self->root, variables, out}, err);
    jinja_arena_free(&arena);
    return status;
}

bool ls_jinja_loops_over(const ls_jinja *self, const char *name)
{
    for (size_t i = 0; i < self->looped_names.count; i++)
        if (jinja_text_is(self->looped_names.items[i].text, name))
            return true;
    return false;
}

void ls_jinja_destroy(ls_jinja **self)
{
    if (*self)
        jinja_arena_free(&(*self)->arena);
    free(*self);
    *self = NULL;
}
