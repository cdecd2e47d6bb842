# Needs nothing that an offline GPU host lacks.
compare_backends = executable(
  'compare_backends',
  'cases_adapters.c',
  'cases_attention.c',
  'cases_experts.c',
  'cases_fp8.c',
  'cases_layers.c',
  'cases_linear.c',
  'cases_sampler.c',
  'compare_backends.c',
  '../unit/kernels/rig.c',
  '../unit/kernels/rig_stack.c',
  dependencies: kernels,
)
test(
  'compare_backends',
  compare_backends,
  args: ['--device', 'cpu', '--quick', '--timeout', '120'],
  env: {'OMP_WAIT_POLICY': 'passive'},
  timeout: 300,
)
