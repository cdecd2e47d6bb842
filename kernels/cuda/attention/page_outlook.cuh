/* kernels/cuda/attention/page_outlook.cuh: the pages with which each part of decoding attention
 * begins. The product ahead fetches them into L2, since its own weights have come by then and it
 * leaves no room for attention to start beside it. sm_90a only. */
#pragma once
#include "kernels/cuda/attention/attention.cuh"
#include "kernels/cuda/hopper.cuh"

namespace ls
{

struct page_outlook {
    const step_header *header;
    const decode_part *parts;
    const int *tables;
    const char *cache;
    int table_blocks, kv_heads, window;
    int bytes, count; /* Of one head's keys and values in a page; how many such to fetch. */

    /* The lane's page or NULL, if this is the one warp of each block along x that `looks`. */
    __device__ const char *find(bool looks) const
    {
        const int index = threadIdx.x % WARP * gridDim.x + blockIdx.x;
        const int part_count = looks && index < count ? header->decode_parts : 0;
        if (part_count == 0)
            return nullptr;
        const decode_part part = parts[index / kv_heads % part_count];
        const int oldest = (window > 0 ? max(0, part.position - window + 1) : 0) / PAGE;
        const int pages = part.position / PAGE + 1 - oldest;
        const int page = pages * part.index / part.count + index / kv_heads / part_count;
        if (page >= pages * (part.index + 1) / part.count)
            return nullptr;
        const size_t block = tables[(size_t)part.slot * table_blocks + oldest + page];
        return cache + (block * kv_heads + index % kv_heads) * bytes;
    }

    __device__ void prefetch(const char *page) const
    {
        if (page)
            prefetch_bytes(page, bytes);
    }
};

/* With `attention`, the card is a device's. */
inline page_outlook page_outlook_for(const card &of, const ls_attention_args *attention)
{
    constexpr int BYTES_MAX = 12 << 20;
    if (!attention)
        return {};
    const device &self = static_cast<const device &>(of);
    const ls_heads &heads = self.shape.heads;
    const int bytes = 2 * PAGE * heads.size * ls_dtype_size(self.options.cache_dtype);
    return {.header = self.state.header,
            .parts = self.state.decode_parts,
            .tables = self.state.of_group(attention->group).tables,
            .cache = (const char *)attention->cache,
            .table_blocks = self.state.table_blocks,
            .kv_heads = heads.kv_heads,
            .window = attention->window,
            .bytes = bytes,
            .count = heads.heads > 0 ? BYTES_MAX / bytes : 0};
}

} // namespace ls
