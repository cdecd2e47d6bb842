kernels_sources = files(
  'cpu/adapters.c',
  'cpu/amend.c',
  'cpu/attention.c',
  'cpu/backend.c',
  'cpu/drafts.c',
  'cpu/experts.c',
  'cpu/host_memory.c',
  'cpu/layers.c',
  'cpu/linear.c',
  'cpu/parallel.c',
  'cpu/sampler.c',
  'cpu/stages.c',
  'cpu/step.c',
  'cpu/swap.c',
  'plugin.c',
  'probe/probe.c',
)

# A compiler that fuses products by itself may do so in one copy of a loop and not in another,
# and a row's result would then depend on its batch.
kernels_flags = ['-ffp-contract=off']

instruction_sets = {'portable': []}
if host_machine.cpu_family() == 'x86_64'
  instruction_sets += {
    'avx2': ['-DLS_CPU_AVX2', '-mavx2', '-mfma', '-mf16c'],
    'avx512': ['-DLS_CPU_AVX512', '-mavx512f', '-mavx512bw', '-mavx512dq', '-mavx512vl', '-mfma'],
  }
endif
cpu_loops = []
foreach name, flags : instruction_sets
  cpu_loops += static_library(
    'loops_' + name,
    'cpu/loops/attend.c',
    'cpu/loops/dense.c',
    'cpu/loops/packed.c',
    'cpu/loops/rounded.c',
    'cpu/loops/table.c',
    # These loops are vectors already. GCC's own attempts make it copy every sum on every turn.
    # Tracking the variables of their unrolled copies, for a debugger, slows the build.
    c_args: kernels_flags + flags + ['-fno-tree-vectorize', '-fno-var-tracking'],
    dependencies: common,
  )
endforeach

kernels_needs = [common, libdl, openmp]
kernels_library = static_library(
  'kernels',
  kernels_sources,
  c_args: kernels_flags,
  link_with: cpu_loops,
  dependencies: kernels_needs,
)
kernels = declare_dependency(link_with: kernels_library, dependencies: kernels_needs)

subdir('cuda')
