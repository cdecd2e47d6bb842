checkpoint_sources = files(run_command('find', '.', '-name', '*.c', check: true).stdout().split())

checkpoint_needs = [common, crypto, jansson, libcurl, sodium]
checkpoint = declare_dependency(
  link_with: static_library('checkpoint', checkpoint_sources, dependencies: checkpoint_needs),
  dependencies: checkpoint_needs,
)
