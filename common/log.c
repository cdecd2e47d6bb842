#include "common/log.h"

#include <stdarg.h>
#include <stdio.h>

static char line_origin[128];
static ls_log_level least_level = LS_LOG_INFO;

void ls_log_set_origin(const char *origin)
{
    snprintf(line_origin, sizeof line_origin, " [%s]", origin);
}

void ls_log_set_level(ls_log_level least)
{
    least_level = least;
}

void ls_log(ls_log_level level, const char *format, ...)
{
    static const char *const labels[] = {"debug: ", "", "warning: ", "error: "};
    if (level < least_level)
        return;

    char message[2048], line[4 * sizeof message + 256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);

    size_t size = snprintf(line, sizeof line, "lockstep%s: %s", line_origin, labels[level]);
    for (const unsigned char *at = (const unsigned char *)message; *at; at++) {
        if (*at < 0x20 || *at == 0x7F)
            size += snprintf(line + size, sizeof line - size, "\\x%02x", *at);
        else
            line[size++] = (char)*at;
    }
    line[size++] = '\n';
    fwrite(line, 1, size, stderr);
}
