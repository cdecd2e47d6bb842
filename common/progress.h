/* common/progress.h: where a rank is, for its watchdog.
 * The rank's thread and its device write; the watchdog only reads, and so never has to call CUDA.
 * On the host, go through the functions below. */
#pragma once
#include "common/base.h"

typedef enum ls_phase {
    LS_PHASE_STARTING,
    LS_PHASE_DOWNLOADING,
    LS_PHASE_CONNECTING, /* The backend's collectives. */
    LS_PHASE_LOADING,
    LS_PHASE_WARMING, /* Tuning and graph capture. */
    LS_PHASE_IDLE,    /* The only phase in which standing still is fine. */
    LS_PHASE_STEP,
    LS_PHASE_STOPPING,
} ls_phase;

/* What passes between pipeline stages. */
typedef enum ls_hop {
    LS_HOP_SEND, /* Hidden states, to the next stage. */
    LS_HOP_RECEIVE,
    LS_HOP_HAND_BACK, /* Tokens, from the last stage to the first. */
    LS_HOP_TAKE_BACK,
    LS_HOP_COUNT,
} ls_hop;

/* A page of its own, so that a GPU can map it. Allocate it statically. */
typedef struct __attribute__((aligned(4096))) ls_progress {
    /* Written by the host. */
    uint64_t phase;
    uint64_t work; /* Grows with anything that counts as progress: bytes read, graphs captured. */
    /* Written by the backend, as the device gets there. */
    uint64_t step;  /* The last one begun. */
    uint64_t layer; /* Equal to the layer count in the output head and the sampler. */
    uint64_t steps_finished;
    uint64_t collectives_entered, collectives_finished; /* Of its tensor group. */
    uint64_t hops[LS_HOP_COUNT]; /* Beginnings and ends, so odd while one is awaited. */
} ls_progress;

#define ls_progress_get(counter) __atomic_load_n(counter, __ATOMIC_RELAXED)
#define ls_progress_set(counter, value) __atomic_store_n(counter, value, __ATOMIC_RELAXED)
#define ls_progress_add(counter, amount)                                                           \
    ((void)__atomic_fetch_add(counter, amount, __ATOMIC_RELAXED))
