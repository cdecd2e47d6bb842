rank_sources = files(
)

rank_needs = [checkpoint, kernels, transport]
rank = declare_dependency(
  link_with: static_library('rank', rank_sources, dependencies: rank_needs),
  dependencies: rank_needs,
)
