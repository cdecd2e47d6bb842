rank_sources = files(
  'adapters/adapters.c',
  'adapters/image.c',
  'adapters/layout.c',
  'adapters/magnitudes.c',
  'adapters/places.c',
  'adapters/slots.c',
  'division.c',
  'executor.c',
  'forecast.c',
  'layer_groups.c',
  'memory_plan.c',
  'model/amend.c',
  'model/linear.c',
  'model/loader.c',
  'model/sites.c',
  'model/transfer.c',
  'model/transformer.c',
  'model/weights.c',
  'rank.c',
  'speculation/draft_plan.c',
  'speculation/drafter.c',
  'speculation/step_cost.c',
  'stage.c',
  'swap_space.c',
)

rank_needs = [checkpoint, kernels]
rank = declare_dependency(
  link_with: static_library('rank', rank_sources, dependencies: rank_needs),
  dependencies: rank_needs,
)
