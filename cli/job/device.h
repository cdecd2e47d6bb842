/* cli/job/device.h: gives each rank its device, and proves that they can talk. Every function but
 * close is collective; call them in this order. */
#pragma once
#include "cli/job/placement/placement.h"
#include "kernels/backend.h"

/* Start from {0}. */
typedef struct ls_device {
    bool is_gpu;
    int card_count;
    ls_backend backend;
    ls_backend_options options;
    ls_device_info info;
    ls_placement placement;
    int sharers; /* Ranks on this card or, on the CPU, on this host; this one included. */
    int64_t
        *cards; /* The memory that each of the replica's ranks has of its card; NULL on the CPU. */
} ls_device;

/* Sets is_gpu, which is the same on all ranks, from --device. */
ls_status ls_device_choose(ls_device *self, ls_session *session, ls_error *err);

/* Binds the rank, opens the backend, refuses ranks that share a card unasked, and logs the map. */
ls_status ls_device_open(ls_device *self, ls_session *session, ls_dtype dtype, ls_error *err);

/* Connects the backends, without peer-to-peer access if that proves faulty, and checks what a
 * broadcast and an all-reduce deliver. */
ls_status ls_device_connect(ls_device *self, ls_session *session, ls_error *err);

/* Which all-reduce connect chose, and why; false if it had no choice. Not collective. */
bool ls_device_tell_sums(const ls_device *self, char *text, size_t size);

/* Once no rank is in a collective. */
void ls_device_close(ls_device *self);
