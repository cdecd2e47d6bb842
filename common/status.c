#include "common/status.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void ls_error_record(ls_error *err, ls_status status, const char *format, ...)
{
    char message[sizeof err->message] = "";
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    if (length >= (int)sizeof message) {
        /* Messages travel in JSON: cut between characters. */
        size_t end = sizeof message - sizeof "...";
        while (end > 0 && (message[end] & 0xC0) == 0x80)
            end--;
        memcpy(message + end, "...", sizeof "...");
    }
    memcpy(err->message, message, sizeof message);
    err->status = status;
}

int ls_status_exit_code(ls_status status)
{
    switch (status) {
    case LS_OK:
        return 0;
    case LS_ERR_OPTION:
    case LS_ERR_CHECKPOINT:
    case LS_ERR_INPUT:
    case LS_ERR_IO:
    case LS_ERR_MEMORY:
    case LS_ERR_BUSY:
        return 2;
    case LS_ERR_OUTPUT:
        return 74;
    case LS_ERR_INTERRUPTED:
        return 75;
    case LS_ERR_DEVICE:
    case LS_ERR_RANK:
        break;
    }
    return 70;
}
