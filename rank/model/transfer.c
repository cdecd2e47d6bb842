/* One thread cannot read and pack as fast as a GPU can take it, so several each take the next batch
 * of outputs, pack it into their own staging memory and upload it. */
#include "rank/model/transfer.h"

#include <pthread.h>
#include <sched.h>

#include "checkpoint/weights/packer.h"

#define THREADS_MAX 16
#define STAGING_SIZE ((size_t)4 << 20)

typedef struct piece {
    const ls_load *load;
    ls_range outputs;
} piece;

/* What the threads share. */
typedef struct transfer {
    const ls_tensors *tensors;
    ls_backend backend;
    char *memory;
    ls_progress *progress;
    size_t size, staging_size;
    ls_buffer pieces;
    size_t next; /* Atomic. */
} transfer;

typedef struct worker {
    transfer *shared;
    pthread_t thread;
    void *staging;
    ls_packer packer;
    ls_error failure;
} worker;

static size_t map_bytes(const ls_load *load)
{
    return load->writes_map ? load->part.matrix.inputs * sizeof(int32_t) : 0;
}

static ls_status upload(const worker *self, size_t at, size_t size, ls_error *err)
{
    const transfer *shared = self->shared;
    ls_progress_add(&shared->progress->work, size);
    return shared->backend.ops->upload(shared->backend.context, shared->memory + at, self->staging,
                                       size, err);
}

static ls_status move_tables(worker *self, const ls_load *load, ls_error *err)
{
    if (load->writes_map) {
        ls_part_map(&load->part, self->staging);
        LS_TRY(upload(self, load->map_at, map_bytes(load), err));
    }
    if (load->part.matrix.coding != LS_CODING_CODEBOOK)
        return LS_OK;
    LS_TRY(ls_packer_books(&self->packer, self->staging, err));
    return upload(self, load->books_at, ls_part_books_bytes(&load->part), err);
}

static ls_status move_piece(worker *self, piece it, ls_error *err)
{
    const ls_part *part = &it.load->part;
    self->packer.seed = it.load->dummy_seed;
    LS_TRY(ls_packer_open(&self->packer, part, it.outputs, err));
    if (it.outputs.first == 0)
        LS_TRY(move_tables(self, it.load, err));

    const int32_t grain = ls_part_grain_outputs(part), end = it.outputs.first + it.outputs.count;
    const size_t grain_bytes = ls_part_grain_bytes(part);
    const int32_t most = (int32_t)(self->shared->staging_size / grain_bytes) * grain;
    for (int32_t first = it.outputs.first; first < end; first += most) {
        ls_range outputs = {first, LS_MIN(most, end - first)};
        LS_TRY(ls_packer_pack(&self->packer, outputs, self->staging, err));
        LS_TRY(upload(self, it.load->data_at + first / grain * grain_bytes,
                      LS_CEIL_DIV(outputs.count, grain) * grain_bytes, err));
    }
    return LS_OK;
}

static void *work(void *argument)
{
    worker *self = argument;
    transfer *shared = self->shared;
    const piece *pieces = (const piece *)shared->pieces.data;
    const size_t count = shared->pieces.size / sizeof *pieces;
    for (;;) {
        size_t index = __atomic_fetch_add(&shared->next, 1, __ATOMIC_RELAXED);
        if (index >= count)
            return NULL;
        if (move_piece(self, pieces[index], &self->failure) != LS_OK)
            __atomic_store_n(&shared->next, count, __ATOMIC_RELAXED);
    }
}

/* Two at least, since they may wait for a disk; one for a model that is done in a moment. */
static int thread_count(size_t size)
{
    cpu_set_t allowed;
    int cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 0;
    return size <= 2 * STAGING_SIZE ? 1 : LS_MAX(2, LS_MIN(cores, THREADS_MAX));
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

static ls_status move_pieces(transfer *shared, ls_error *err)
{
    ls_backend backend = shared->backend;
    worker workers[THREADS_MAX] = {0};
    int count = thread_count(shared->size);
    ls_status status = LS_OK;
    for (int i = 0; status == LS_OK && i < count; i++) {
        workers[i].shared = shared;
        workers[i].packer.tensors = shared->tensors;
        status = backend.ops->allocate_staging(backend.context, shared->staging_size,
                                               &workers[i].staging, err);
    }
    if (status == LS_OK)
        status = run_workers(workers, count, err);
    for (int i = 0; i < count; i++) {
        if (workers[i].staging)
            backend.ops->release_staging(backend.context, workers[i].staging);
        ls_packer_free(&workers[i].packer);
    }
    return status;
}

static void cut_into_pieces(transfer *shared, const ls_load *load)
{
    const ls_part *part = &load->part;
    size_t tables = LS_MAX(map_bytes(load), ls_part_books_bytes(part));
    size_t largest = LS_MAX(tables, ls_part_grain_bytes(part));
    shared->staging_size = LS_MAX(shared->staging_size, largest);
    shared->size += ls_matrix_bytes(&part->matrix);
    for (int32_t first = 0, batch = ls_packer_batch(part); first < part->outputs.count;
         first += batch) {
        piece added = {load, {first, LS_MIN(batch, part->outputs.count - first)}};
        ls_buffer_append(&shared->pieces, &added, sizeof added);
    }
}

static ls_status fill_plain(const transfer *shared, const ls_load *load, ls_error *err)
{
    const ls_matrix *matrix = &load->part.matrix;
    size_t count = (size_t)matrix->outputs * matrix->inputs;
    ls_progress_add(&shared->progress->work, count);
    return shared->backend.ops->fill_random(shared->backend.context, shared->memory + load->data_at,
                                            matrix->dtype, count, load->dummy_seed,
                                            load->dummy_mean, LS_DUMMY_DEVIATION, err);
}

ls_status ls_transfer(const ls_load *loads, size_t count, const ls_tensors *tensors,
                      ls_backend backend, void *memory, ls_progress *progress, ls_error *err)
{
    transfer shared = {.tensors = tensors,
                       .backend = backend,
                       .memory = memory,
                       .progress = progress,
                       .staging_size = STAGING_SIZE};
    ls_status status = LS_OK;
    for (size_t i = 0; status == LS_OK && i < count; i++) {
        const ls_matrix *matrix = &loads[i].part.matrix;
        if (ls_matrix_bytes(matrix) == 0)
            continue;
        if (!tensors && matrix->coding == LS_CODING_DENSE)
            status = fill_plain(&shared, &loads[i], err);
        else
            cut_into_pieces(&shared, &loads[i]);
    }
    if (status == LS_OK && shared.pieces.size > 0)
        status = move_pieces(&shared, err);
    ls_buffer_free(&shared.pieces);
    return status;
}
