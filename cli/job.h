/* cli/job.h: runs a model on every rank, and a command on rank 0. */
#pragma once
#include "cli/options.h"
#include "common/plan.h"
#include "transport/mpi/world.h"
#include "transport/zmq/client.h"

/* What a command sees of a job that is ready. All of it is borrowed until the command returns. */
typedef struct ls_job_view {
    const ls_options *options;
    ls_client *client;    /* Connected to the coordinator. */
    ls_capacity capacity; /* Of each replica. */
    ls_grid grid;
    int rank_count;
    const char *device;       /* Rank 0's, as in "NVIDIA H100 80GB HBM3". */
    const char *endpoint;     /* Where the coordinator listens, for `serve`. */
    const char *http_url;     /* Where the gateway does; NULL if there is none. */
    const char *curve_key;    /* The coordinator's public key; NULL without encryption. */
    const ls_member *members; /* By rank. */
} ls_job_view;

typedef struct ls_job_command {
    void *context;

    /* Optional. On rank 0 alone, before the model is fetched: the place to open files and to
     * refuse bad input. */
    ls_status (*prepare)(void *context, ls_error *err);

    /* On a thread of rank 0. When it returns, the job shuts down and exits with its status. After
     * a signal, open requests end in an error, and any failure of run counts as
     * LS_ERR_INTERRUPTED. When a rank fails they end in an error too, and run has about a second
     * to save its work before the process ends. */
    ls_status (*run)(void *context, const ls_job_view *job, ls_error *err);
} ls_job_command;

/* Call it once, from the main thread, before any other thread starts. Asked for several ranks with
 * no launcher, it runs mpirun and exits with that one's code. Every rank returns the same status;
 * one of them has printed the message, which is left empty. */
ls_status ls_job_run(const ls_options *options, const ls_job_command *command, ls_error *err);
