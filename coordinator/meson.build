coordinator_sources = files(run_command('find', '.', '-name', '*.c', check: true).stdout().split())

coordinator_needs = [checkpoint, common, pcre2, transport, utf8proc, zlib]
coordinator = declare_dependency(
  link_with: static_library('coordinator', coordinator_sources, dependencies: coordinator_needs),
  dependencies: coordinator_needs,
)
