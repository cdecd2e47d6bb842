/* kernels/cuda/capability.cu: which kernels a card gets, and which cards this plugin was built for.
 * LOCKSTEP_CUDA_CAPABILITY makes a card imitate another, to test that one's kernels and limits. */
#include <algorithm>
#include <cstdlib>
#include <string>

#include "kernels/cuda/card.cuh"

extern "C" {
#include "kernels/capability.h"
#include "kernels/plugin.h"
}

#define SPELT(tokens) #tokens
#define SPELL(macro) SPELT(macro)

extern "C" __attribute__((visibility("default"))) const char ls_plugin_label[] =
    LS_PLUGIN_LABEL SPELL(__CUDACC_VER_MAJOR__) "." SPELL(__CUDACC_VER_MINOR__) " " SPELL(
        LS_PTX) " " SPELL(LS_CARDS);

namespace ls
{
namespace
{

constexpr struct imitable {
    int capability;
    size_t shared_kibibytes; /* The most for a block. */
} IMITABLE[] = {{60, 48}, {61, 48}, {70, 96},  {75, 64},   {80, 163},
                {86, 99}, {89, 99}, {90, 227}, {100, 227}, {120, 99}};

__device__ int loaded_generation = GENERATION;

/* Leaves *out alone if the variable is not set. */
ls_status read_imitated(imitable *out, ls_error *err)
{
    const char *text = getenv("LOCKSTEP_CUDA_CAPABILITY");
    if (!text || !*text)
        return LS_OK;
    std::string known;
    for (const imitable &it : IMITABLE) {
        known.append(" ").append(std::to_string(it.capability));
        if (text == std::to_string(it.capability)) {
            *out = it;
            return LS_OK;
        }
    }
    return ls_fail(err, LS_ERR_OPTION,
                   "LOCKSTEP_CUDA_CAPABILITY=%.32s is not known; unset it, or use one of%s", text,
                   known.c_str());
}

} // namespace

ls_status read_capability(int index, int *capability, ls_error *err)
{
    int major, minor;
    LS_CUDA(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, index));
    LS_CUDA(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, index));
    imitable acted = {10 * major + minor};
    LS_TRY(read_imitated(&acted, err));
    *capability = acted.capability;
    return LS_OK;
}

ls_status choose_kernels(card &self, ls_error *err)
{
    const cudaDeviceProp &real = self.properties;
    const int own = 10 * real.major + real.minor;
    const size_t room = std::max(real.sharedMemPerBlockOptin, real.sharedMemPerBlock);
    imitable acted = {own, room >> 10};
    LS_TRY(read_imitated(&acted, err));
    self.capability = acted.capability;
    self.shared_bytes = std::min(room, acted.shared_kibibytes << 10);

    if (cudaError_t code = cudaMemcpyFromSymbol(&self.generation, loaded_generation, sizeof(int))) {
        /* A symbol without code for this card is reported as one that does not exist. */
        return cuda_status(code == cudaErrorInvalidSymbol ? cudaErrorNoKernelImageForDevice : code,
                           "loading the kernels", err);
    }
    /* From Ampere on, generations differ only in how the host launches them. */
    if (self.capability < LS_CAPABILITY_BF16 && self.generation > self.capability)
        return ls_fail(err, LS_ERR_OPTION,
                       "LOCKSTEP_CUDA_CAPABILITY=%d needs that card's kernels; build with "
                       "-Dgpu_architectures=%d-on-%d, or unset it",
                       self.capability, self.capability, own);
    self.overlaps =
        std::min(self.capability, self.generation) >= LS_CAPABILITY_HOPPER && !self.general_only;
    self.hopper = self.overlaps && own == LS_CAPABILITY_HOPPER && self.capability == own;
    return LS_OK;
}

} // namespace ls
