kernels_sources = files(
)

kernels_needs = [common, libdl, openmp]
kernels = declare_dependency(
  link_with: static_library('kernels', kernels_sources, dependencies: kernels_needs),
  dependencies: kernels_needs,
)

subdir('cuda')
