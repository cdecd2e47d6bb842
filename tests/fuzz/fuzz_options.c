/* Any command line, a word a line, is refused with a message or gives values within their ranges.
 */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "cli/option_table.h"
#include "common/memory.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = memcpy(ls_alloc(size + 1, 1), data, size), *words[64] = {"lockstep"};
    int count = 1;
    for (char *rest = text; rest && count < (int)LS_COUNT(words);)
        words[count++] = strsep(&rest, "\n");

    ls_options options;
    ls_error err = {0};
    bool accepted = ls_options_parse(count, words, &options, &err) == LS_OK;
    assert(accepted || *err.message);
    for (const ls_option_row *row = ls_option_table; accepted && row->name; row++) {
        const void *field = (const char *)&options + row->offset;
        if (!options.given[row - ls_option_table])
            continue;
        if (row->kind == LS_OPTION_INTEGER)
            assert(*(const int *)field >= row->least && *(const int *)field <= row->most);
        if (row->kind == LS_OPTION_REAL)
            assert(*(const double *)field >= row->least && *(const double *)field <= row->most);
    }
    ls_options_free(&options);
    free(text);
    return 0;
}
