common_sources = files(
  'buffer.c',
  'clock.c',
  'dtype.c',
  'file.c',
  'grid.c',
  'log.c',
  'matrix.c',
  'memory.c',
  'plan.c',
  'queue.c',
  'rules.c',
  'size.c',
  'status.c',
  'thread.c',
  'words.c',
)

common_needs = [libm, threads]
common_library = static_library(
  'common',
  common_sources,
  include_directories: root,
  dependencies: common_needs,
)
common = declare_dependency(
  link_with: common_library,
  include_directories: root,
  dependencies: common_needs,
)
