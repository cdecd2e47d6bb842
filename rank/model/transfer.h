/* rank/model/transfer.h: packs parts of modules and uploads them, on many threads. */
#pragma once
#include "checkpoint/weights/part.h"
#include "kernels/backend.h"

typedef struct ls_load {
    ls_part part;
    size_t data_at, map_at, books_at; /* Bytes into the backend's memory. */
    bool writes_map;                  /* If not, it has none or shares an earlier one. */
    uint64_t dummy_seed;
    float dummy_mean;
} ls_load;

/* Without tensors, the weights are random. */
ls_status ls_transfer(const ls_load *loads, size_t count, const ls_tensors *tensors,
                      ls_backend backend, void *memory, ls_progress *progress, ls_error *err);
