/* common/status.h: how every fallible function reports. */
#pragma once
#include "common/base.h"

typedef enum ls_status {
    LS_OK,
    LS_ERR_OPTION,      /* The command line is wrong. */
    LS_ERR_CHECKPOINT,  /* A model's files are wrong or unsupported. */
    LS_ERR_INPUT,       /* A request or an input file is wrong. */
    LS_ERR_IO,          /* Something could not be read or reached. */
    LS_ERR_MEMORY,      /* The model or its cache does not fit. */
    LS_ERR_BUSY,        /* A queue is full; the same call may succeed later. */
    LS_ERR_DEVICE,      /* CUDA or NCCL failed. */
    LS_ERR_RANK,        /* A rank failed, hung or disagreed. */
    LS_ERR_OUTPUT,      /* Results could not be written. */
    LS_ERR_INTERRUPTED, /* A signal came with work left. */
} ls_status;

typedef struct ls_error {
    ls_status status;
    char message[1024]; /* "cause; cure", in lower case, with no final stop. */
} ls_error;

/* Records the message and returns the status. err->message may be among the arguments. */
#define ls_fail(err, failure, ...)                                                                 \
    (ls_error_record(err, failure, __VA_ARGS__), (ls_status)(failure))
void ls_error_record(ls_error *err, ls_status status, const char *format, ...) LS_PRINTF(3, 4);

/* 0, 2 (bad option, model or input), 70 (rank), 74 (output) or 75 (interrupted). */
int ls_status_exit_code(ls_status status);

/* Returns from the caller on failure; for functions with nothing to clean up. */
#define LS_TRY(call)                                                                               \
    do {                                                                                           \
        ls_status tried_ = (call);                                                                 \
        if (tried_ != LS_OK)                                                                       \
            return tried_;                                                                         \
    } while (0)
