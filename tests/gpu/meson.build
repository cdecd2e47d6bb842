# Needs nothing that an offline GPU host lacks.
compare_backends = executable(
  'compare_backends',
  'cases_attention.c',
  'cases_layers.c',
  'cases_sampler.c',
  'compare_backends.c',
  '../unit/kernels/rig.c',
  dependencies: kernels,
)
test(
  'compare_backends',
  compare_backends,
  args: ['--device', 'cpu', '--quick', '--timeout', '120'],
  env: {'OMP_WAIT_POLICY': 'passive'},
  timeout: 300,
)
