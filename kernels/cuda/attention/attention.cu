/* kernels/cuda/attention/attention.cu: chooses the kernels for a step's attention. */
#include "kernels/cuda/attention/attention.cuh"

namespace ls
{
namespace
{

bool has_tuned_kernels(const device &self)
{
    int size = self.shape.heads.size;
    return !self.options.general_only && (size == 64 || size == 128) &&
           self.shape.rope.width == size;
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
    attention_job job = {self.state, *args, heads, heads.heads / heads.kv_heads,
                         self.shape.rope.width};
    if (!has_tuned_kernels(self))
        return attend_general(self, job, err);
    if (self.sizes.bucket > 0 || self.sizes.single_rows > 0)
        LS_TRY(attend_decode(self, job, err));
    if (self.sizes.prefill_tiles == 0)
        return LS_OK;
    LS_TRY(store_prefill(self, job, err));
    return self.hopper ? attend_prefill_hopper(self, job, err) : attend_prefill(self, job, err);
}

} // namespace ls
