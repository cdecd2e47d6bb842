# Programs that put a part of the runtime within reach of the integration tests.
executable('tokenizer_driver', 'tokenizer_driver.c', dependencies: coordinator)
shared_module('fake_cards', 'fake_cards.c', dependencies: common)
executable('options_driver', 'options_driver.c', dependencies: cli)
executable('mpi_driver', 'mpi_driver.c', dependencies: transport)
executable('grammar_driver', 'grammar_driver.c', dependencies: coordinator)
executable(
  'sampler_driver',
  'sampler_driver.c',
  '../unit/kernels/rig.c',
  c_args: kernels_flags,
  dependencies: [jansson, kernels],
)
executable(
  'lenient_lockstep',
  'lenient_verdict.c',
  objects: lockstep.extract_all_objects(recursive: false),
  link_args: '-Wl,--wrap=ls_cpu_accept',
  dependencies: cli,
)
