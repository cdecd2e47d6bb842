/* kernels/cuda/linear/products.cuh: what this folder offers the rest of the plugin. */
#pragma once
#include "kernels/cuda/card.cuh"

namespace ls
{

ls_status linear(card &self, const ls_linear_args &args, ls_error *err);
/* real_rows, in device memory, counts the rows that are not padding. */
ls_status experts(card &self, ls_experts_args args, const int *real_rows, ls_error *err);

ls_status packed_configure(card &self, ls_error *err);
ls_status cublas_open(card &self, ls_error *err);
void cublas_close(card &self);

} // namespace ls
