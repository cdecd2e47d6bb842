/* kernels/cuda/graphs.cu: records the kernels of a step in which every row decodes, and replays
 * them. */
#include <utility>

#include "kernels/cuda/operations.cuh"

namespace ls
{
namespace
{

int graph_key(const device &self)
{
    return self.sizes.adapter_reach << 24 | self.sizes.bucket;
}

} // namespace

ls_status record_begin(void *context, ls_error *err)
{
    device &self = device_of(context);
    self.chained = false;
    self.sampled_logits = nullptr;
    LS_CUDA(cudaStreamBeginCapture(self.stream, cudaStreamCaptureModeThreadLocal));
    return LS_OK;
}

ls_status record_end(void *context, ls_error *err)
{
    device &self = device_of(context);
    self.chained = false;
    cudaGraph_t recorded;
    LS_CUDA(cudaStreamEndCapture(self.stream, &recorded));
    graph added = {.logits = self.sampled_logits};
    cudaError_t code = cudaGraphInstantiate(&added.kernels, recorded);
    cudaGraphDestroy(recorded);
    LS_TRY(cuda_status(code, "cudaGraphInstantiate", err));
    if (cudaGraphExec_t former = std::exchange(self.graphs[graph_key(self)], added).kernels)
        cudaGraphExecDestroy(former);
    LS_CUDA(cudaGraphUpload(added.kernels, self.stream));
    return LS_OK;
}

ls_status replay(void *context, ls_error *err)
{
    device &self = device_of(context);
    auto found = self.graphs.find(graph_key(self));
    if (found == self.graphs.end())
        return ls_fail(err, LS_ERR_DEVICE,
                       "no graph was recorded for %d rows; use --enforce-eager and report it",
                       self.sizes.bucket);
    self.chained = false;
    LS_CUDA(cudaGraphLaunch(found->second.kernels, self.stream));
    return found->second.logits ? sample_unmasked(self, found->second.logits, err) : LS_OK;
}

void graphs_close(device &self)
{
    for (auto [key, it] : self.graphs)
        cudaGraphExecDestroy(it.kernels);
}

} // namespace ls
