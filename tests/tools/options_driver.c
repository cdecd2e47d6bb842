/* Reads its command line as lockstep does, and runs nothing: says why it is refused, if it is. */
#include <stdio.h>

#include "cli/options.h"

int main(int argc, char **argv)
{
    ls_options options;
    ls_error err = {0};
    ls_status status = ls_options_parse(argc, argv, &options, &err);
    if (status != LS_OK)
        fprintf(stderr, "%s\n", err.message);
    ls_options_free(&options);
    return ls_status_exit_code(status);
}
