rank_sources = files(
  'division.c',
  'executor.c',
  'forecast.c',
  'layer_groups.c',
  'memory_plan.c',
  'model/linear.c',
  'model/loader.c',
  'model/transfer.c',
  'model/transformer.c',
  'model/weights.c',
  'rank.c',
  'stage.c',
  'swap_space.c',
)

rank_needs = [checkpoint, kernels]
rank = declare_dependency(
  link_with: static_library('rank', rank_sources, dependencies: rank_needs),
  dependencies: rank_needs,
)
