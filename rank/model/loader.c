/* One thread cannot copy from the page cache as fast as a GPU can take it, so several each take the
 * next run of rows, read it into their own staging memory and upload it. */
#include "rank/model/loader.h"

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>

#include "common/memory.h"
#include "common/random.h"

#define THREADS_MAX 8
#define STAGING_SIZE (8 << 20) /* Holds a row of any config that is accepted. */
#define DUMMY_DEVIATION 0.02f

typedef struct entry {
    ls_packing packing;
    ls_weight *weight;
    size_t offset;
    float dummy_mean;
    uint64_t dummy_seed;
} entry;

static void add_entry(ls_loader *self, const ls_packing *packing, float dummy_mean, ls_weight *out)
{
    entry added = {.packing = *packing,
                   .weight = out,
                   .offset = self->size,
                   .dummy_mean = dummy_mean,
                   .dummy_seed = self->entries.size / sizeof added};
    ls_buffer_append(&self->entries, &added, sizeof added);
    self->size += LS_ROUND_UP(packing->size, LS_ALIGNMENT);
    *out = packing->weight;
}

void ls_loader_list_matrix(ls_loader *self, const ls_format *format, const ls_segment *segments,
                           int count, ls_weight *out)
{
    ls_packing packing;
    if (self->failure.status == LS_OK &&
        format->pack(&self->source, segments, count, &packing, &self->failure) == LS_OK)
        add_entry(self, &packing, 0, out);
}

void ls_loader_list_vector(ls_loader *self, const char *suffix, const ls_segment *segments,
                           int count, ls_weight *out)
{
    ls_packing packing;
    if (self->failure.status == LS_OK &&
        ls_pack_vectors(&self->source, segments, count, suffix, &packing, &self->failure) == LS_OK)
        add_entry(self, &packing, strcmp(suffix, "weight") == 0 ? 1 : 0, out);
}

void ls_loader_free(ls_loader *self)
{
    ls_buffer_free(&self->entries);
}

/* What the threads share. A piece is a slice that fits in staging, with an offset into memory. */
typedef struct transfer {
    const ls_tensors *tensors;
    ls_backend backend;
    char *memory;
    ls_progress *progress;
    const ls_slice *pieces;
    size_t piece_count;
    size_t next; /* Atomic. */
} transfer;

typedef struct worker {
    transfer *shared;
    pthread_t thread;
    void *staging;
    void *unconverted;
    ls_error failure;
} worker;

static void cut_into_pieces(ls_slice rest, ls_buffer *pieces)
{
    size_t packed_row = rest.columns.count * ls_dtype_size(rest.packed);
    size_t stored_row = rest.columns.count * ls_dtype_size(rest.stored);
    while (rest.rows.count > 0 && packed_row > 0) {
        ls_slice piece = rest;
        int32_t rows_max = (int32_t)(STAGING_SIZE / LS_MAX(packed_row, stored_row));
        piece.rows.count = LS_MIN(rest.rows.count, rows_max);
        ls_buffer_append(pieces, &piece, sizeof piece);
        rest.rows.first += piece.rows.count;
        rest.rows.count -= piece.rows.count;
        rest.offset += piece.rows.count * packed_row;
    }
}

static ls_status read_piece(const ls_tensors *tensors, const ls_slice *piece, char *to,
                            ls_error *err)
{
    size_t width = ls_dtype_size(piece->stored);
    size_t stride = piece->stored_columns * width, row = piece->columns.count * width;
    size_t start = piece->rows.first * stride + piece->columns.first * width;
    if (row == stride)
        return ls_tensors_read(tensors, piece->tensor, start, piece->rows.count * row, to, err);
    for (int32_t i = 0; i < piece->rows.count; i++)
        LS_TRY(ls_tensors_read(tensors, piece->tensor, start + i * stride, row, to + i * row, err));
    return LS_OK;
}

static ls_status move_piece(worker *self, const ls_slice *piece, ls_error *err)
{
    const transfer *shared = self->shared;
    size_t count = (size_t)piece->rows.count * piece->columns.count;
    bool converts = piece->stored != piece->packed;
    LS_TRY(read_piece(shared->tensors, piece, converts ? self->unconverted : self->staging, err));
    if (converts)
        ls_dtype_convert(self->staging, piece->packed, self->unconverted, piece->stored, count);
    size_t size = count * ls_dtype_size(piece->packed);
    LS_TRY(shared->backend.ops->upload(shared->backend.context, shared->memory + piece->offset,
                                       self->staging, size, err));
    ls_progress_add(&shared->progress->work, size);
    return LS_OK;
}

static void *work(void *argument)
{
    worker *self = argument;
    transfer *shared = self->shared;
    for (;;) {
        size_t index = __atomic_fetch_add(&shared->next, 1, __ATOMIC_RELAXED);
        if (index >= shared->piece_count)
            return NULL;
        if (move_piece(self, &shared->pieces[index], &self->failure) != LS_OK)
            __atomic_store_n(&shared->next, shared->piece_count, __ATOMIC_RELAXED);
    }
}

/* Two at least, since they may wait for a disk; one for a model that is done in a moment. */
static int thread_count(size_t size)
{
    cpu_set_t allowed;
    int cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 0;
    return size <= STAGING_SIZE ? 1 : LS_MAX(2, LS_MIN(cores, THREADS_MAX));
}

static ls_status run_workers(worker *workers, int count, ls_error *err)
{
    /* The caller is the first, so the work gets done however few threads can be started. */
    int started = 1;
    while (started < count &&
           pthread_create(&workers[started].thread, NULL, work, &workers[started]) == 0)
        started++;
    work(&workers[0]);
    for (int i = 1; i < started; i++)
        pthread_join(workers[i].thread, NULL);
    for (int i = 0; i < started; i++) {
        if (workers[i].failure.status != LS_OK)
            return ls_fail(err, workers[i].failure.status, "%s", workers[i].failure.message);
    }
    return LS_OK;
}

static ls_status move_pieces(transfer *shared, int count, ls_error *err)
{
    ls_backend backend = shared->backend;
    worker workers[THREADS_MAX] = {0};
    ls_status status = LS_OK;
    for (int i = 0; status == LS_OK && i < count; i++) {
        workers[i].shared = shared;
        workers[i].unconverted = LS_NEW(char, STAGING_SIZE);
        status =
            backend.ops->allocate_staging(backend.context, STAGING_SIZE, &workers[i].staging, err);
    }
    if (status == LS_OK)
        status = run_workers(workers, count, err);
    for (int i = 0; i < count; i++) {
        if (workers[i].staging)
            backend.ops->release_staging(backend.context, workers[i].staging);
        free(workers[i].unconverted);
    }
    return status;
}

/* Ranks that hold the same part of a tensor get the same values. */
static ls_status fill_slice(const transfer *shared, const ls_slice *slice, uint64_t seed,
                            float mean, ls_error *err)
{
    size_t count = (size_t)slice->rows.count * slice->columns.count;
    seed = ls_random(ls_random(seed, slice->rows.first), slice->columns.first);
    ls_progress_add(&shared->progress->work, count);
    return shared->backend.ops->fill_random(shared->backend.context, shared->memory + slice->offset,
                                            slice->packed, count, seed, mean, DUMMY_DEVIATION, err);
}

ls_status ls_loader_run(const ls_loader *self, ls_backend backend, void *memory,
                        ls_progress *progress, ls_error *err)
{
    transfer shared = {.tensors = self->source.tensors,
                       .backend = backend,
                       .memory = memory,
                       .progress = progress};
    ls_buffer pieces = {0};
    ls_status status = LS_OK;
    const entry *entries = (const entry *)self->entries.data;
    for (size_t i = 0; i < self->entries.size / sizeof *entries; i++) {
        const entry *it = &entries[i];
        it->weight->data = shared.memory + it->offset;
        for (int j = 0; status == LS_OK && j < it->packing.slice_count; j++) {
            ls_slice slice = it->packing.slices[j];
            slice.offset += it->offset;
            if (slice.tensor)
                cut_into_pieces(slice, &pieces);
            else
                status =
                    fill_slice(&shared, &slice, ls_random(it->dummy_seed, j), it->dummy_mean, err);
        }
    }
    shared.pieces = (const ls_slice *)pieces.data;
    shared.piece_count = pieces.size / sizeof *shared.pieces;
    if (status == LS_OK && shared.piece_count > 0)
        status = move_pieces(&shared, thread_count(self->size), err);
    ls_buffer_free(&pieces);
    return status;
}
