#include "checkpoint/gguf/names.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "common/memory.h"

#define EXTENSION ".gguf"
#define DIGITS "[0-9][0-9][0-9][0-9][0-9]"
#define PART_SIZE (sizeof "-00001-of-00002" EXTENSION - 1)
#define LISTED_MAX 700 /* Bytes of a message. */

/* Where "-00001-of-00002.gguf" starts, or NULL. */
static const char *part_ending(const char *name)
{
    bool split = fnmatch("*-" DIGITS "-of-" DIGITS EXTENSION, name, 0) == 0;
    return split ? name + strlen(name) - PART_SIZE : NULL;
}

int ls_gguf_part_count(const char *name)
{
    const char *ending = part_ending(name);
    return ending ? LS_MAX((int)strtol(strrchr(ending, '-') + 1, NULL, 10), 1) : 1;
}

char *ls_gguf_part_name(const char *name, int index)
{
    const char *ending = part_ending(name);
    if (!ending)
        return ls_string_copy(name);
    return ls_string_format("%.*s-%05d-of%s", (int)(ending - name), name, index + 1,
                            strrchr(ending, '-'));
}

bool ls_gguf_has_extension(const char *name)
{
    return fnmatch("*" EXTENSION, name, FNM_CASEFOLD) == 0;
}

/* Vision projectors and importance matrices come in GGUF files too. */
static bool is_model(const char *name)
{
    const char *ending = part_ending(name);
    return ls_gguf_has_extension(name) && (!ending || strtol(ending + 1, NULL, 10) == 1) &&
           !strcasestr(name, "mmproj") && strncmp(basename(name), "imatrix", 7) != 0 &&
           fnmatch("*.imatrix" EXTENSION, name, 0) != 0;
}

static size_t stem_size(const char *name)
{
    return strlen(name) - (part_ending(name) ? PART_SIZE : strlen(EXTENSION));
}

static bool has_tag(const char *name, const char *tag)
{
    size_t stem = stem_size(name), size = strlen(tag);
    return size <= stem && strncasecmp(name + stem - size, tag, size) == 0 &&
           (size == stem || strchr("-._/", name[stem - size - 1]));
}

/* A repository's models share a long start, so they are listed by their last word. */
static void append_choice(ls_buffer *list, const char *name, bool as_tag)
{
    size_t end = as_tag ? stem_size(name) : strlen(name), start = as_tag ? end : 0;
    while (start > 0 && !strchr("-./", name[start - 1]))
        start--;
    if (list->size < LISTED_MAX)
        ls_buffer_append_format(list, "%s%.*s", list->size > 0 ? ", " : "", (int)(end - start),
                                name + start);
    else if (list->data[list->size - 1] != '.')
        ls_buffer_append_text(list, ", ...");
}

/* Those with the tag, by name; or, for NULL, all of them. */
static ls_status refuse(ls_gguf_shelf shelf, const char *fault, const char *tag, ls_error *err)
{
    ls_buffer list = {0};
    for (size_t at = 0; at < shelf.names->size; at += strlen(shelf.names->data + at) + 1) {
        const char *name = shelf.names->data + at;
        if (is_model(name) && (!tag || has_tag(name, tag)))
            append_choice(&list, name, shelf.on_hub && !tag);
    }
    if (list.size == 0)
        ls_error_record(err, LS_ERR_OPTION, "%s has no GGUF file; leave out the colon and the tag",
                        shelf.owner);
    else
        ls_error_record(err, LS_ERR_OPTION, "%s has %s; choose one as %s%cNAME from: %s",
                        shelf.owner, fault, shelf.owner, shelf.on_hub ? ':' : '/', list.data);
    ls_buffer_free(&list);
    return LS_ERR_OPTION;
}

ls_status ls_gguf_choose(ls_gguf_shelf shelf, const char *tag, const char **out, ls_error *err)
{
    int count = 0;
    *out = NULL;
    for (size_t at = 0; at < shelf.names->size; at += strlen(shelf.names->data + at) + 1) {
        const char *name = shelf.names->data + at;
        if (tag && strcmp(name, tag) == 0 && ls_gguf_has_extension(name)) {
            *out = name;
            return LS_OK;
        }
        if (is_model(name) && (!tag || has_tag(name, tag))) {
            *out = name;
            count++;
        }
    }
    if (count > 1)
        return refuse(shelf, "several GGUF models", tag, err);
    return count == 0 && tag ? refuse(shelf, "no such GGUF model", NULL, err) : LS_OK;
}
