cli_sources = files(
  run_command('find', '.', '-name', '*.c', '!', '-name', 'main.c', check: true).stdout().split(),
)

cli_needs = [coordinator, hwloc, rank, dependency('yaml-0.1')]
cli = declare_dependency(
  link_with: static_library('cli', cli_sources, dependencies: cli_needs),
  dependencies: cli_needs,
)
