/* kernels/cuda/linear/settling.cuh: products beside which other work on their inputs may run. */
#pragma once
#include "kernels/cuda/card.cuh"

namespace ls
{

/* As linear, with the same bits. Sets *settled if the product admits the next kernel only after its
 * own await_inputs(). That kernel may then read the product's inputs at once, loading past L1. */
ls_status linear_settling(card &self, const ls_linear_args &args, bool *settled, ls_error *err);

/* linear_stream, in that way. */
ls_status linear_stream_settling(card &self, const ls_linear_args &args, ls_error *err);

} // namespace ls
