/* kernels/cuda/linear/experts.cuh: a mixture of experts around the caller's products. */
#pragma once
#include <functional>

#include "kernels/cuda/linear/stack.cuh"

namespace ls
{

/* Must do what linear_stacked does, first for up and then for down. */
using routed_product = std::function<ls_status(const ls_linear_args &, const routing &)>;

ls_status experts_by(card &self, ls_experts_args args, const int *real_rows,
                     const routed_product &multiply, ls_error *err);

} // namespace ls
