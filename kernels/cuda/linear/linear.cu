/* kernels/cuda/linear/linear.cu: chooses a kernel for a product. */
#include "kernels/cuda/linear/settling.cuh"
#include "kernels/cuda/linear/stack.cuh"
#include "kernels/cuda/linear/tiling.cuh"
#include "kernels/cuda/primitives.cuh"

namespace ls
{
namespace
{

constexpr int WHOLE_ROWS_MAX = 128;
constexpr int ROOMY_ROWS_MIN = 17, SETTLING_ROWS_MAX = 256, ROOMY_RING_BYTES = 200 << 10;

bool suits_hopper(const card &self, const ls_linear_args &args)
{
    return self.hopper && args.weight.inputs >= TILE_INPUTS && args.weight.inputs % 8 == 0 &&
           result_width(args) % 8 == 0;
}

/* Whether whole sums are needed, or are the fastest since narrow tiles fill the card. */
bool keeps_sums_whole(const card &self, const ls_linear_args &args)
{
    const int tiles = result_width(args) / TILE_SHAPES[0].outputs;
    return self.deterministic ||
           (args.rows <= WHOLE_ROWS_MAX && 8 * tiles >= 7 * self.properties.multiProcessorCount);
}

bool streams(const card &self, const ls_linear_args &args)
{
    return suits_hopper(self, args) && args.rows <= STREAM_ROWS_MAX &&
           !(keeps_sums_whole(self, args) && stream_splits(self, args));
}

/* Unless it streams. */
bool takes_tiles(const card &self, const ls_linear_args &args)
{
    return suits_hopper(self, args) &&
           (keeps_sums_whole(self, args) || ls_epilogue_gates(args.epilogue));
}

} // namespace

ls_status linear_plain(card &self, const ls_linear_args &args, int pitch, ls_error *err)
{
    if (self.deterministic && !self.general_only)
        return linear_tiles(self, args, pitch, err);
    if (self.general_only || args.weight.inputs == 0)
        return linear_general(self, args, pitch, err);
    bool ran = false;
    LS_TRY(linear_floats(self, args, pitch, &ran, err));
    if (!ran && (self.dtype != LS_BF16 || has_mma<__nv_bfloat16>(self.generation)))
        LS_TRY(linear_cublas(self, args, pitch, &ran, err));
    return ran ? LS_OK : linear_tiles(self, args, pitch, err);
}

ls_status linear_dense(card &self, const ls_linear_args &args, ls_error *err)
{
    const bool gated = ls_epilogue_gates(args.epilogue);
    if (streams(self, args))
        return linear_stream(self, args, err);
    if (takes_tiles(self, args))
        return linear_tiles_hopper(self, args, choose_tiling(self, args), err);
    if (!ls_epilogue_activates(args.epilogue))
        return linear_plain(self, args, args.weight.outputs, err);
    ls_linear_args plain = args;
    plain.epilogue = LS_EPILOGUE_NONE;
    plain.out = gated ? args.scratch : args.out;
    LS_TRY(linear_plain(self, plain, args.weight.outputs, err));
    return activate(self, args, plain.out, err);
}

ls_status linear(card &self, const ls_linear_args &args, ls_error *err)
{
    if (args.rows == 0 || args.weight.outputs == 0)
        return LS_OK;
    if (args.rounding != LS_ROUNDING_NONE)
        return linear_fp8(self, args, err);
    return args.weight.layout == LS_LAYOUT_DENSE ? linear_dense(self, args, err)
                                                 : linear_stacked(self, args, nullptr, err);
}

ls_status linear_settling(card &self, const ls_linear_args &args, settling *how, ls_error *err)
{
    /* A product of more rows leaves no room beside it. */
    const bool settles = args.rows > 0 && args.rows <= SETTLING_ROWS_MAX &&
                         args.weight.outputs > 0 && args.weight.layout == LS_LAYOUT_DENSE &&
                         (streams(self, args) || takes_tiles(self, args));
    *how = settles ? settling::tight : settling::none;
    if (!settles)
        return linear(self, args, err);
    /* Streaming blocks fill their multiprocessors, so tiles take their place where they can. */
    const bool crowded = args.rows >= ROOMY_ROWS_MIN && args.epilogue != LS_EPILOGUE_FLOAT;
    if (streams(self, args) && !(crowded && keeps_sums_whole(self, args)))
        return linear_stream_settling(self, args, err);
    tiling chosen = choose_tiling(self, args);
    chosen.settles = true;
    if (crowded) {
        chosen.ring_bytes = ROOMY_RING_BYTES;
        *how = settling::roomy;
    }
    return linear_tiles_hopper(self, args, chosen, err);
}

} // namespace ls
