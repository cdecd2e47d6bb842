/* kernels/cuda/reduce/ordered.cu
 * An all-reduce whose bits depend on neither the count nor an element's place, for any links.
 * Mapping: each rank is sent every rank's terms of one part, adds them, and sends the sums to all.
 * Numerics: fp32 sums in rank order, rounded once.
 * Cost: the traffic of NCCL's ring, in two exchanges for each ROOM_BYTES. */
#include <nccl.h>

#include "kernels/cuda/primitives.cuh"
#include "kernels/cuda/reduce/reduce.cuh"

namespace ls
{
namespace
{

constexpr size_t ROOM_BYTES = 32 << 20;
constexpr int THREADS = 256;

/* terms is [rank_count][pitch] but for this rank's, which are in part. */
template <class T>
__global__ void add_in_order(T *part, const T *terms, int count, int pitch, int rank,
                             int rank_count)
{
    await_inputs();
    const int first = (blockIdx.x * THREADS + threadIdx.x) * 8;
    float sums[8] = {};
    for (int peer = 0; peer < rank_count && first < count; peer++) {
        const T *from = (peer == rank ? part : terms + (size_t)peer * pitch) + first;
        chunk<T> term = {};
        if (first + 8 <= count)
            term = *(const chunk<T> *)from;
#pragma unroll
        for (int e = 0; e < 8; e++)
            sums[e] += float(first + 8 > count && first + e < count ? from[e] : term.at[e]);
    }
    chunk<T> result;
#pragma unroll
    for (int e = 0; e < 8; e++) {
        result.at[e] = T(sums[e]);
        if (first + 8 > count && first + e < count)
            part[first + e] = result.at[e];
    }
    if (first + 8 <= count)
        *(chunk<T> *)(part + first) = result;
}

struct span {
    void *data;
    size_t count;
};

/* Sends outgoing(peer) to each peer and receives incoming(peer) from it. */
template <class Outgoing, class Incoming>
ls_status trade(device &self, Outgoing outgoing, Incoming incoming, ls_error *err)
{
    const ls_collectives &group = *self.options.collectives;
    ncclResult_t code = ncclGroupStart();
    for (int peer = 0; peer < group.rank_count; peer++) {
        const span out = outgoing(peer), in = incoming(peer);
        if (code == ncclSuccess && peer != group.rank && out.count > 0)
            code = ncclSend(out.data, out.count, ncclHalf, peer, self.nccl, self.stream);
        if (code == ncclSuccess && peer != group.rank && in.count > 0)
            code = ncclRecv(in.data, in.count, ncclHalf, peer, self.nccl, self.stream);
    }
    const ncclResult_t ended = ncclGroupEnd();
    self.chained = false;
    return nccl_status(self, code != ncclSuccess ? code : ended, "an ordered all-reduce", err);
}

template <class T> ls_status reduce_piece(device &self, T *values, int count, ls_error *err)
{
    const int rank = self.options.collectives->rank, ranks = self.options.collectives->rank_count;
    const int pitch = LS_ROUND_UP(LS_CEIL_DIV(count, ranks), 8);
    T *const terms = (T *)self.ordered_terms;
    auto part_of = [&](int peer) {
        const int first = LS_MIN(peer * pitch, count);
        return span{values + first, (size_t)LS_MIN(pitch, count - first)};
    };
    const span mine = part_of(rank);
    LS_TRY(trade(
        self, part_of,
        [&](int peer) {
            return span{terms + (size_t)peer * pitch, mine.count};
        },
        err));
    LS_TRY(launch(self, err, add_in_order<T>,
                  {(unsigned)LS_CEIL_DIV(mine.count, 8 * THREADS), THREADS}, (T *)mine.data, terms,
                  mine.count, pitch, rank, ranks));
    return trade(
        self, [&](int) { return mine; }, part_of, err);
}

} // namespace

ls_status ordered_open(device &self, ls_error *err)
{
    const size_t padding = self.options.collectives->rank_count * 16;
    return reserve_bytes(self, ROOM_BYTES + padding, &self.ordered_terms, err);
}

ls_status reduce_in_order(device &self, void *values, size_t count, ls_error *err)
{
    return with_type(self, [&]<class T>(T) -> ls_status {
        constexpr size_t PIECE = ROOM_BYTES / sizeof(T);
        for (size_t done = 0; done < count; done += PIECE)
            LS_TRY(reduce_piece(self, (T *)values + done, LS_MIN(PIECE, count - done), err));
        return LS_OK;
    });
}

} // namespace ls
