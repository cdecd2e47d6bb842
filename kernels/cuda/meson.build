# nvcc is driven directly: files differ in their target cards, and Meson's flags for sanitizers
# and warnings are not nvcc's.
subdir('toolkits')
if toolkits.length() == 0
  subdir_done()
endif

# Every .cu file here is built; one whose name ends in _hopper.cu, for Hopper alone.
listing = run_command('sh', '-c', 'cd "$0" && find * -name "*.cu" | LC_ALL=C sort', meson.current_source_dir(), check: true)

ccache = find_program('ccache', required: false)
nvcc_flags = ['-std=c++20', '-O3', '-I' + meson.project_source_root()]
nvcc_flags += ['-Xfatbin=-compress-all', '-Wno-deprecated-gpu-targets']
nvcc_flags += '-Xcompiler=-fPIC,-fvisibility=hidden,-Wall,-Wextra,-Wno-missing-field-initializers'
if get_option('werror')
  nvcc_flags += ['-Werror=all-warnings', '-Xcompiler=-Werror']
endif

plugins = []
foreach toolkit : toolkits
  # A card runs the newest generation of kernels that it can; see generation.cuh. "60-on-90" is
  # Pascal's for a Hopper. Cards that come later have the driver compile the newest one's PTX.
  card_flags = []
  machines = []
  ptx = 0
  foreach card : toolkit['cards']
    foreach candidate : [60, 70, 75, 80, 90]
      if candidate <= card.split('-on-')[0].to_int()
        generation = candidate
      endif
    endforeach
    machines += card.split('-on-')[-1]
    card_flags += '-gencode=arch=compute_@0@,code=sm_@1@'.format(generation, machines[-1])
    ptx = generation > ptx ? generation : ptx
  endforeach
  card_flags += '-gencode=arch=compute_@0@,code=compute_@0@'.format(ptx)
  label = ['-DLS_PTX=@0@'.format(ptx), '-DLS_CARDS=' + '/'.join(machines)]

  name = 'cuda' + toolkit['major']
  compiler = [ccache.found() ? ccache : [], toolkit['nvcc'], nvcc_flags, toolkit['includes']]
  objects = []
  foreach source : listing.stdout().split()
    objects += custom_target(
      input: source,
      output: '@0@_@1@.o'.format(name, source.underscorify()),
      depfile: '@0@_@1@.d'.format(name, source.underscorify()),
      command: [
        compiler,
        source.endswith('_hopper.cu') ? '-gencode=arch=compute_90a,code=sm_90a' : card_flags,
        source == 'capability.cu' ? label : [],
        ['-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@'],
      ],
    )
  endforeach
  plugins += custom_target(
    input: [objects, common_library],
    output: 'liblockstep-@0@.so'.format(name),
    command: [
      [toolkit['nvcc'], '-shared', '--no-device-link', '-Wno-deprecated-gpu-targets'],
      ['@INPUT@', '-o', '@OUTPUT@', toolkit['libraries']],
      ['-l:libcublasLt.so.' + toolkit['major'], '-l:libnccl.so.2', '-Xlinker=--exclude-libs=ALL'],
    ],
    build_by_default: true,
    install: true,
    install_dir: 'lib/lockstep',
  )
endforeach
alias_target('plugins', plugins)
