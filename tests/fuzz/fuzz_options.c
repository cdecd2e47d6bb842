/* Any command line, a word a line, and after a NUL any file for --config, is refused with a message
 * or gives values within their ranges. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "cli/option_table.h"
#include "common/memory.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = memcpy(ls_alloc(size + 1, 1), data, size), *words[64] = {"lockstep"};
    int count = 1;
    size_t line_size = strlen(text);
    for (char *rest = text; rest && count < (int)LS_COUNT(words) - 1;)
        words[count++] = strsep(&rest, "\n");

    /* The last --config counts, so no other file is opened. */
    int file = memfd_create("options", 0);
    bool has_file = line_size < size;
    ssize_t written =
        has_file ? write(file, text + line_size + 1, size - line_size - 1) : write(file, "{}", 2);
    assert(written >= 0);
    char *config = words[count++] = ls_string_format("--config=/proc/self/fd/%d", file);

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
    close(file);
    free(config);
    free(text);
    return 0;
}
