/* checkpoint/gguf/names.h: what the names of GGUF files say. No I/O. */
#pragma once
#include "common/buffer.h"
#include "common/status.h"

/* For a name such as "x-00002-of-00003.gguf", 3; otherwise 1. */
int ls_gguf_part_count(const char *name);

/* The name of that model's part with this index, from 0. The caller frees it. */
char *ls_gguf_part_name(const char *name, int index);

bool ls_gguf_has_extension(const char *name);

/* The files of a folder or a repository. */
typedef struct ls_gguf_shelf {
    const char *owner;      /* The folder's path, or the repository's id. */
    bool on_hub;            /* There a model is chosen as OWNER:TAG. */
    const ls_buffer *names; /* Each with a NUL after it. */
} ls_gguf_shelf;

/* Sets *out to the one model's file, or the first of its parts, borrowed from the names; or to NULL
 * if no tag is given and there is none. tag, if not NULL, is a file's name or how it ends before
 * the extension, as "Q4_K_M". LS_ERR_OPTION lists the models if that does not single one out. */
ls_status ls_gguf_choose(ls_gguf_shelf shelf, const char *tag, const char **out, ls_error *err);
