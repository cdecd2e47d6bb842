/* tests/unit/kernels/cpu_rig.h: a rig on the CPU backend, with cmocka's assertions. */
#pragma once
#include "kernels/cpu/isa.h"
#include "tests/unit/expect.h"
#include "tests/unit/kernels/rig.h"

#define FOR_EACH_ISA(isa)                                                                          \
    for (int isa_at_ = 0; ls_cpu_isa_at(isa_at_); isa_at_++)                                       \
        for (const ls_cpu_isa *(isa) = ls_cpu_isa_at(isa_at_); (isa); (isa) = NULL)

static inline void cpu_rig_open(rig *self, const ls_cpu_isa *isa, ls_dtype dtype, int threads,
                                ls_backend_shape shape)
{
    rig_open(self, &ls_backend_cpu, (ls_backend_options){.dtype = dtype, .thread_count = threads});
    ls_cpu_use_isa(self->context, isa);
    rig_configure(self, shape);
}

static inline void cpu_rig_close(rig *self)
{
    rig_close(self);
    if (self->err.status != LS_OK)
        fail_msg("%s", self->err.message);
}

static inline double naive_silu(double x)
{
    return x / (1 + exp(-x));
}

static inline double naive_gelu(double x)
{
    return x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
}

static inline double naive_activation(ls_epilogue epilogue, double x)
{
    bool gelu = epilogue == LS_EPILOGUE_GELU || epilogue == LS_EPILOGUE_GELU_GATE;
    return gelu ? naive_gelu(x) : epilogue == LS_EPILOGUE_SILU_GATE ? naive_silu(x) : x;
}

/* NaN fails. */
#define EXPECT_NEAR(got, want, allowed)                                                            \
    do {                                                                                           \
        if (!(fabs((double)(got) - (want)) <= (allowed)))                                          \
            fail_msg("%s is %.9g, not %.9g", #got, (double)(got), (double)(want));                 \
    } while (0)
