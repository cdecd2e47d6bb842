/* cli/commands/status.c: shows what a server is doing. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/commands/commands.h"
#include "cli/commands/connect.h"

static void print_table(json_t *status)
{
    const char *name;
    json_t *value, *each = json_object_get(status, "by_replica");
    json_object_foreach(status, name, value)
    {
        if (value == each)
            continue;
        /* As JSON, but for the quotes, so that no text can drive the terminal. */
        char *text = json_dumps(value, JSON_ENCODE_ANY);
        int quoted = json_is_string(value);
        printf("%-21s %.*s", name, (int)strlen(text) - 2 * quoted, text + quoted);
        free(text);
        bool is_sum = json_is_integer(json_object_get(json_array_get(each, 0), name));
        size_t parts = is_sum ? json_array_size(each) : 0;
        for (size_t i = 0; i < parts; i++)
            printf("%s%jd", i == 0 ? "  (" : ", ",
                   (intmax_t)json_integer_value(json_object_get(json_array_get(each, i), name)));
        puts(parts > 0 ? ")" : "");
    }
}

ls_status ls_command_status(const ls_options *options, ls_error *err)
{
    ls_client *client;
    json_t *body;
    LS_TRY(ls_connect(options, &client, err));
    ls_status status = ls_client_call(client, "status", NULL, &body, err);
    ls_client_destroy(&client);
    LS_TRY(status);
    if (options->json) {
        json_dumpf(body, stdout, 0);
        putchar('\n');
    } else {
        print_table(body);
    }
    json_decref(body);
    return ls_flush_replies(err);
}
