# nvcc is driven directly: files differ in their target cards, and Meson's flags for sanitizers
# and warnings are not nvcc's.
nvcc = find_program('nvcc', '/usr/local/cuda/bin/nvcc', required: get_option('cuda'))
if not nvcc.found()
  subdir_done()
endif

if run_command(nvcc, '-E', '-x', 'c++', '-include', 'nccl.h', '/dev/null', check: false).returncode() != 0
  cure = 'nvcc finds no nccl.h; install libnccl-dev, or add its folders to CPATH and LIBRARY_PATH'
  if get_option('cuda').enabled()
    error(cure)
  endif
  warning(cure + '. Building for the CPU only')
  subdir_done()
endif

cuda_sources = [
  'adapters/adapters.cu',
  'adapters/amend.cu',
  'adapters/shrink.cu',
  'attention/attention.cu',
  'attention/decode.cu',
  'attention/decode_fixed.cu',
  'attention/general.cu',
  'attention/prefill.cu',
  'attention/store.cu',
  'backend.cu',
  'collectives.cu',
  'drafts.cu',
  'linear/cublas.cu',
  'linear/expand.cu',
  'linear/experts.cu',
  'linear/general.cu',
  'linear/linear.cu',
  'linear/lone_experts.cu',
  'linear/packed.cu',
  'linear/stack.cu',
  'linear/tiles.cu',
  'linear/tiling.cu',
  'memory.cu',
  'norm.cu',
  'reduce/exchange.cu',
  'reduce/ordered.cu',
  'reduce/trial.cu',
  'rows.cu',
  'sample.cu',
  'stages.cu',
  'step.cu',
  'swap.cu',
]
hopper_sources = [
  'attention/decode_hopper.cu',
  'attention/prefill_hopper.cu',
  'linear/few_hopper.cu',
  'linear/fp8_hopper.cu',
  'linear/lone_hopper.cu',
  'linear/packed_hopper.cu',
  'linear/stream_hopper.cu',
  'linear/tiles_hopper.cu',
]

ccache = find_program('ccache', required: false)
compiler = ccache.found() ? [ccache, nvcc.full_path()] : [nvcc]
nvcc_flags = ['-std=c++20', '-O3', '-I' + meson.project_source_root()]
nvcc_flags += '-Xcompiler=-fPIC,-fvisibility=hidden,-Wall,-Wextra,-Wno-missing-field-initializers'
if get_option('werror')
  nvcc_flags += ['-Werror=all-warnings', '-Xcompiler=-Werror']
endif

card_flags = []
foreach card : get_option('gpu_architectures')
  card_flags += '-gencode=arch=compute_@0@,code=sm_@0@'.format(card)
endforeach
card_flags += '-gencode=arch=compute_@0@,code=compute_@0@'.format(get_option('gpu_architectures')[0])

cuda_objects = []
foreach source : cuda_sources + hopper_sources
  cards = source in hopper_sources ? '-gencode=arch=compute_90a,code=sm_90a' : card_flags
  cuda_objects += custom_target(
    input: source,
    output: source.underscorify() + '.o',
    depfile: source.underscorify() + '.d',
    command: [compiler, nvcc_flags, cards, '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@'],
  )
endforeach

fs = import('fs')
toolkit_libraries = fs.parent(fs.parent(nvcc.full_path())) / 'lib64'
custom_target(
  input: [cuda_objects, common_library],
  output: 'liblockstep-cuda.so',
  command: [
    [nvcc, '-shared', '--no-device-link', '@INPUT@', '-o', '@OUTPUT@'],
    ['-lcublasLt', '-lnccl', '-Xlinker=--exclude-libs=ALL,-rpath,' + toolkit_libraries],
  ],
  build_by_default: true,
  install: true,
  install_dir: 'lib/lockstep',
)
