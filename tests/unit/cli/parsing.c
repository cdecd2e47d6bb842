#include "tests/unit/cli/parsing.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

ls_error err;
ls_options options;

ls_status parse(const char *format, ...)
{
    static char text[1024], *words[64] = {"lockstep"};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    int count = 1;
    for (char *rest, *word = strtok_r(text, " ", &rest); word; word = strtok_r(NULL, " ", &rest))
        words[count++] = word;
    ls_options_free(&options);
    return ls_options_parse(count, words, &options, &err);
}

bool noted(const char *text)
{
    for (int i = 0; i < options.notes.count; i++) {
        if (strstr(options.notes.items[i], text))
            return true;
    }
    return false;
}
