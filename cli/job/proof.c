#include "cli/job/proof.h"

#include <stdlib.h>

#include "common/memory.h"
#include "common/random.h"

#define LARGEST (1 << 19)
#define ADDENDS_MAX 256 /* A sum of so many ones is exact in every type. */

static const size_t counts[] = {33, LARGEST};

/* Bit r % 64 is what rank r adds at this place. */
static uint64_t bits_at(size_t place)
{
    return ls_random(0, place);
}

static float sum_at(size_t place, int senders)
{
    uint64_t bits = bits_at(place), rest = bits & (((uint64_t)1 << senders % 64) - 1);
    int sum = senders / 64 * __builtin_popcountll(bits) + __builtin_popcountll(rest);
    return (float)sum;
}

static void fill(float *values, size_t count, int rank, int senders)
{
    for (size_t i = 0; i < count; i++)
        values[i] = rank < senders ? (float)(bits_at(i) >> rank % 64 & 1) : 0;
}

/* Keeps the first wrong value in *wrong. */
static void verify(const char *what, const float *values, size_t count, int senders,
                   ls_error *wrong)
{
    for (size_t i = 0; i < count && wrong->status == LS_OK; i++) {
        if (values[i] != sum_at(i, senders))
            ls_error_record(wrong, LS_ERR_RANK,
                            "%s of %zu values delivered %g at place %zu, where %g belongs; the "
                            "link between the ranks corrupts data: check the hosts' dmesg, and "
                            "their IOMMU and PCIe ACS settings",
                            what, count, values[i], i, sum_at(i, senders));
    }
}

static ls_status conclude(ls_status status, const ls_error *wrong, ls_error *err)
{
    if (status != LS_OK || wrong->status == LS_OK)
        return status;
    *err = *wrong;
    return wrong->status;
}

ls_status ls_proof_of_host(const ls_collectives *host, ls_error *err)
{
    float *values = LS_NEW(float, LARGEST);
    ls_error wrong = {0};
    ls_status status = LS_OK;
    for (size_t i = 0; i < LS_COUNT(counts) && status == LS_OK; i++) {
        fill(values, counts[i], host->rank, 1);
        status = host->broadcast(host->context, values, counts[i] * sizeof(float), err);
        verify("a broadcast", values, counts[i], 1, &wrong);
    }
    free(values);
    return conclude(status, &wrong, err);
}

typedef enum passage {
    ALL_REDUCE,
    SEND,
    RECEIVE,
} passage;

/* Values go by way of `narrow` on the host and `memory` on the device. */
typedef struct proof {
    ls_backend backend;
    float *values;
    void *narrow, *memory;
    ls_error wrong;
} proof;

static ls_status begin(ls_backend backend, proof *out, ls_error *err)
{
    *out = (proof){.backend = backend};
    LS_TRY(backend.ops->allocate(backend.context, LARGEST * sizeof(float), &out->memory, err));
    out->values = LS_NEW(float, LARGEST);
    out->narrow = LS_NEW(float, LARGEST);
    return LS_OK;
}

static ls_status end(proof *self, ls_status status, ls_error *err)
{
    free(self->values);
    free(self->narrow);
    /* After a device's failure, to release memory might wait for ever. */
    if (status == LS_OK)
        self->backend.ops->release(self->backend.context, self->memory);
    return conclude(status, &self->wrong, err);
}

static ls_status pass(const proof *self, passage how, size_t count, ls_error *err)
{
    const ls_backend_ops *ops = self->backend.ops;
    void *context = self->backend.context;
    ls_device_info info;
    ops->describe(context, &info);
    size_t size = count * ls_dtype_size(info.activations);
    ls_dtype_convert(self->narrow, info.activations, self->values, LS_F32, count);
    LS_TRY(ops->upload(context, self->memory, self->narrow, size, err));
    LS_TRY(how == SEND      ? ops->send(context, self->memory, count, err)
           : how == RECEIVE ? ops->receive(context, self->memory, count, err)
                            : ops->all_reduce(context, self->memory, count, err));
    LS_TRY(ops->download(context, self->narrow, self->memory, size, err));
    ls_dtype_convert(self->values, LS_F32, self->narrow, info.activations, count);
    return LS_OK;
}

ls_status ls_proof_of_device(ls_backend backend, int rank, int rank_count, ls_error *err)
{
    proof it;
    LS_TRY(begin(backend, &it, err));
    ls_status status = LS_OK;
    for (size_t round = 0; round < 2 * LS_COUNT(counts) && status == LS_OK; round++) {
        int senders = round % 2 == 0 ? 1 : LS_MIN(rank_count, ADDENDS_MAX);
        size_t count = counts[round / 2];
        fill(it.values, count, rank, senders);
        status = pass(&it, ALL_REDUCE, count, err);
        verify(senders == 1 ? "a broadcast" : "an all-reduce", it.values, count, senders,
               &it.wrong);
    }
    return end(&it, status, err);
}

ls_status ls_proof_of_stages(ls_backend backend, int stage, int stage_count, ls_error *err)
{
    proof it;
    LS_TRY(begin(backend, &it, err));
    ls_status status = LS_OK;
    for (size_t i = 0; i < LS_COUNT(counts) && status == LS_OK; i++) {
        if (stage > 0) {
            fill(it.values, counts[i], stage, 1);
            status = pass(&it, RECEIVE, counts[i], err);
            verify("a send between stages", it.values, counts[i], 1, &it.wrong);
        }
        fill(it.values, counts[i], 0, 1);
        if (stage < stage_count - 1 && status == LS_OK)
            status = pass(&it, SEND, counts[i], err);
    }
    return end(&it, status, err);
}
