#include "common/memory.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/log.h"
#include "common/status.h"

static void *granted(void *memory)
{
    if (!memory) {
        ls_log(LS_LOG_ERROR, "the host is out of memory; raise the job's memory limit");
        _exit(ls_status_exit_code(LS_ERR_RANK));
    }
    return memory;
}

void *ls_alloc(size_t count, size_t size)
{
    return granted(calloc(LS_MAX(count, 1), LS_MAX(size, 1)));
}

void *ls_resize(void *memory, size_t count, size_t size)
{
    return granted(reallocarray(memory, LS_MAX(count, 1), LS_MAX(size, 1)));
}

char *ls_string_copy(const char *text)
{
    return granted(strdup(text));
}

char *ls_string_format(const char *format, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return granted(length < 0 ? NULL : text);
}
