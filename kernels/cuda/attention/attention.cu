/* kernels/cuda/attention/attention.cu: chooses the kernels for a step's attention. */
#include "kernels/cuda/attention/attention.cuh"

namespace ls
{
namespace
{

bool has_tuned_kernels(const device &self)
{
    const int size = self.shape.heads.size, width = self.shape.rope.width;
    if (self.deterministic && size > 128 && !caches_bytes(self) &&
        self.shared_bytes < SHARED_FOR_WIDE_HEADS)
        return false; /* decode_fixed.cu cannot do with fewer warps. */
    return !self.options.general_only && (size == 64 || size == 96 || size == 128 || size == 256) &&
           (width == size || width == 0);
}

} // namespace

ls_status attention_configure(device &self, ls_error *err)
{
    return has_tuned_kernels(self) ? decode_configure(self, err) : LS_OK;
}

ls_status attention(void *context, const ls_attention_args *args, ls_error *err)
{
    device &self = device_of(context);
    const ls_heads &heads = self.shape.heads;
    if (heads.heads == 0 || args->rows == 0)
        return LS_OK;
    attention_job job = {.step = self.state.of_group(args->group),
                         .args = *args,
                         .heads = heads,
                         .group = heads.heads / heads.kv_heads,
                         .turn_table = self.state.turns[args->local_rope],
                         .rope_width = self.shape.rope.width,
                         .e4m3 = self.options.cache_dtype == LS_E4M3};
    for (float *scale : {&job.args.key_scale, &job.args.value_scale})
        *scale = caches_bytes(self) && *scale != 0 ? *scale : 1;
    if (!has_tuned_kernels(self))
        return attend_general(self, job, err);
    if (self.sizes.bucket > 0 || self.sizes.single_rows > 0)
        LS_TRY(attend_decode(self, job, err));
    if (self.sizes.prefill_tiles == 0)
        return LS_OK;
    LS_TRY(store_prefill(self, job, err));
    const bool wide = self.hopper && !(caches_bytes(self) && self.deterministic) &&
                      (heads.size == 64 || heads.size == 128);
    return wide ? attend_prefill_hopper(self, job, err) : attend_prefill(self, job, err);
}

} // namespace ls
