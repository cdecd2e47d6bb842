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

/* Puts the values through it, by way of `narrow` on the host and `memory` on the device. */
static ls_status pass(ls_backend backend, passage how, float *values, size_t count, void *narrow,
                      void *memory, ls_error *err)
{
    const ls_backend_ops *ops = backend.ops;
    ls_device_info info;
    ops->describe(backend.context, &info);
    size_t size = count * ls_dtype_size(info.activations);
    ls_dtype_convert(narrow, info.activations, values, LS_F32, count);
    LS_TRY(ops->upload(backend.context, memory, narrow, size, err));
    LS_TRY(how == SEND ? ops->send(backend.context, memory, count, err)
                       : (how == RECEIVE ? ops->receive : ops->all_reduce)(backend.context, memory,
                                                                           count, err));
    LS_TRY(ops->download(backend.context, narrow, memory, size, err));
    ls_dtype_convert(values, LS_F32, narrow, info.activations, count);
    return LS_OK;
}

ls_status ls_proof_of_device(ls_backend backend, int rank, int rank_count, ls_error *err)
{
    void *memory;
    LS_TRY(backend.ops->allocate(backend.context, LARGEST * sizeof(float), &memory, err));
    float *values = LS_NEW(float, LARGEST), *narrow = LS_NEW(float, LARGEST);
    ls_error wrong = {0};
    ls_status status = LS_OK;
    for (size_t round = 0; round < 2 * LS_COUNT(counts) && status == LS_OK; round++) {
        int senders = round % 2 == 0 ? 1 : LS_MIN(rank_count, ADDENDS_MAX);
        size_t count = counts[round / 2];
        fill(values, count, rank, senders);
        status = pass(backend, ALL_REDUCE, values, count, narrow, memory, err);
        verify(senders == 1 ? "a broadcast" : "an all-reduce", values, count, senders, &wrong);
    }
    free(values);
    free(narrow);
    /* After a device's failure, to release memory might wait for ever. */
    if (status == LS_OK)
        backend.ops->release(backend.context, memory);
    return conclude(status, &wrong, err);
}

ls_status ls_proof_of_stages(ls_backend backend, int stage, int stage_count, ls_error *err)
{
    void *memory;
    LS_TRY(backend.ops->allocate(backend.context, LARGEST * sizeof(float), &memory, err));
    float *values = LS_NEW(float, LARGEST), *narrow = LS_NEW(float, LARGEST);
    ls_error wrong = {0};
    ls_status status = LS_OK;
    for (size_t i = 0; i < LS_COUNT(counts) && status == LS_OK; i++) {
        if (stage > 0) {
            fill(values, counts[i], stage, 1);
            status = pass(backend, RECEIVE, values, counts[i], narrow, memory, err);
            verify("a send between stages", values, counts[i], 1, &wrong);
        }
        fill(values, counts[i], 0, 1);
        if (stage < stage_count - 1 && status == LS_OK)
            status = pass(backend, SEND, values, counts[i], narrow, memory, err);
    }
    free(values);
    free(narrow);
    if (status == LS_OK)
        backend.ops->release(backend.context, memory);
    return conclude(status, &wrong, err);
}
