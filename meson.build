project(
  'lockstep',
  'c',
  version: '0.1.0',
  license: 'Apache-2.0',
  meson_version: '>=0.61',
  default_options: ['c_std=gnu11', 'warning_level=2', 'buildtype=debugoptimized'],
)

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  '-DLS_VERSION="@0@"'.format(meson.project_version()),
  '-Wshadow',
  '-Wstrict-prototypes',
  '-Wmissing-prototypes',
  '-Wformat=2',
  '-Wvla',
  language: 'c',
)
root = include_directories('.')

crypto = dependency('libcrypto')
libcurl = dependency('libcurl')
gnutls = dependency('gnutls')
hwloc = dependency('hwloc')
jansson = dependency('jansson')
libm = cc.find_library('m')
libdl = cc.find_library('dl')
microhttpd = dependency('libmicrohttpd')
msgpack = dependency('msgpack-c', 'msgpack')
openmp = dependency('openmp')
pcre2 = dependency('libpcre2-8')
sodium = dependency('libsodium')
threads = dependency('threads')
utf8proc = dependency('libutf8proc')
zlib = dependency('zlib')
zmq = dependency('libzmq', include_type: 'system')

# The mpicc on PATH (or $MPICC) goes first: pkg-config would find the system's MPI behind a module
# that leaves PKG_CONFIG_PATH alone.
mpi = dependency('mpi', language: 'c', include_type: 'system', method: 'config-tool', required: false)
if not mpi.found()
  mpi = dependency('mpi', language: 'c', include_type: 'system')
endif

# A module or MPI's own folder may put GNU libiconv's header before glibc's.
iconv = declare_dependency()
if cc.has_header_symbol('iconv.h', '_LIBICONV_VERSION', dependencies: mpi)
  iconv = declare_dependency(link_args: '-liconv', dependencies: mpi)
endif

# From the lowest floor up: a folder includes only those on floors below its own.
subdir('common')
subdir('checkpoint')
subdir('kernels')
subdir('transport')
subdir('coordinator')
subdir('rank')
subdir('cli')
lockstep = executable('lockstep', main_sources, c_args: main_flags, dependencies: cli, install: true)
subdir('packaging')
subdir('tests')
subdir('tests/fuzz')
subdir('tests/gpu')
