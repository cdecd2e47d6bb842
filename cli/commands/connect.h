/* cli/commands/connect.h: what the commands that are clients of a server share. */
#pragma once
#include "cli/options.h"
#include "transport/zmq/client.h"

/* To --connect, to the server in --endpoint-file, or else to where `serve` listens by default.
 * The caller owns *out, which is NULL on failure. */
ls_status ls_connect(const ls_options *options, ls_client **out, ls_error *err);

/* Flushes standard output; LS_ERR_OUTPUT if any of it was lost. */
ls_status ls_flush_replies(ls_error *err);
