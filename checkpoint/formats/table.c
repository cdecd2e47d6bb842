/* LS_FORMATS comes from checkpoint/meson.build, and has FORMAT(NAME) for each. */
#include "checkpoint/formats/table.h"

#include <stdio.h>
#include <strings.h>

#include "common/words.h"

#define FORMAT(name) extern const ls_format ls_format_##name;
LS_FORMATS
#undef FORMAT

#define FORMAT(name) &ls_format_##name,
const ls_format *const ls_formats[] = {LS_FORMATS NULL};

const ls_format *ls_format_find(const char *name)
{
    for (const ls_format *const *it = ls_formats; *it; it++) {
        const char *aliases = (*it)->aliases;
        if (strcasecmp(name, (*it)->name) == 0 || (aliases && ls_word_find(aliases, name) >= 0))
            return *it;
    }
    return NULL;
}

ls_format_names ls_format_list(void)
{
    ls_format_names out = {""};
    for (const ls_format *const *it = ls_formats; *it; it++) {
        size_t used = strlen(out.text);
        snprintf(out.text + used, sizeof out.text - used, "%s%s", used ? ", " : "", (*it)->name);
    }
    return out;
}
