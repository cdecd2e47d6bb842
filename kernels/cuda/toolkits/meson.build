# Fills `toolkits`: for each, its nvcc and major version, the flags that find its libraries, and
# the cards that it is to compile for.
toolkits = []
if get_option('cuda').disabled()
  subdir_done()
endif

fs = import('fs')
site = {}
foreach name : ['CUDA_HOME', 'CUDA_PATH', 'NCCL_HOME', 'NCCL_ROOT', 'LIBRARY_PATH']
  site += {name: run_command('printenv', name, check: false).stdout().strip()}
endforeach

compilers = []
foreach home : get_option('gpu_toolkits')
  if not fs.is_absolute(home) or not fs.is_file(home / 'bin/nvcc')
    error('there is no @0@/bin/nvcc; give -Dgpu_toolkits absolute folders of CUDA toolkits'.format(home))
  endif
  compilers += home / 'bin/nvcc'
endforeach
if compilers.length() == 0
  places = []
  foreach home : [site['CUDA_HOME'], site['CUDA_PATH']]
    places += home != '' ? [home / 'bin/nvcc'] : []
  endforeach
  nvcc = find_program(places + ['nvcc', '/usr/local/cuda/bin/nvcc'], required: get_option('cuda'))
  if not nvcc.found()
    subdir_done()
  endif
  compilers += nvcc.full_path()
endif

nccl_home = site['NCCL_HOME'] != '' ? site['NCCL_HOME'] : site['NCCL_ROOT']
if nccl_home != '' and not fs.is_file(nccl_home / 'include/nccl.h')
  error('there is no @0@/include/nccl.h; correct or unset NCCL_HOME and NCCL_ROOT'.format(nccl_home))
endif

asked = []
foreach card : get_option('gpu_architectures')
  if card == 'native'
    smi = find_program('nvidia-smi', required: false)
    listed = smi.found() ? run_command(smi, '--query-gpu=compute_cap', '--format=csv,noheader', check: false) : 0
    if not smi.found() or listed.returncode() != 0
      error('nvidia-smi lists no card for -Dgpu_architectures=native; name them, as in 80,90')
    endif
    cards = listed.stdout().split()
  else
    cards = [card]
  endif
  foreach spelling : cards
    number = spelling.replace('.', '').replace('90a', '90')
    asked += number in asked ? [] : [number]
  endforeach
endforeach

served = ['all']
majors = []
foreach nvcc : compilers
  version = run_command(nvcc, '--version', check: true).stdout().split('release ')[1].split(',')[0]
  major = version.split('.')[0]
  if major in majors
    error('-Dgpu_toolkits has two toolkits of CUDA @0@; give one of each major version'.format(major))
  endif
  majors += major

  # Conda keeps NCCL in the prefix itself, where nvcc does not look.
  includes = []
  folders = []
  foreach home : (nccl_home != '' ? [nccl_home] : []) + [fs.parent(fs.parent(nvcc))]
    includes += fs.is_file(home / 'include/nccl.h') ? ['-I' + home / 'include'] : []
    folders += [home / 'lib64', home / 'lib']
  endforeach
  libraries = []
  foreach folder : folders + site['LIBRARY_PATH'].split(':')
    holds = fs.exists(folder / 'libcublasLt.so.' + major) or fs.exists(folder / 'libnccl.so.2')
    libraries += folder != '' and holds ? ['-L' + folder, '-Xlinker=-rpath,' + folder] : []
  endforeach

  headers = ['-include', 'nccl.h', '-include', 'cublasLt.h']
  trial = run_command(nvcc, '-M', '-x', 'cu', '-Wno-deprecated-gpu-targets', includes, headers, '/dev/null', check: false)
  fault = ''
  if version.version_compare('<12.2')
    fault = 'is of CUDA @0@, and 12.2 is needed; set CUDA_HOME to a newer toolkit'.format(version)
  elif trial.stderr().contains('nccl.h')
    fault = 'finds no nccl.h; install libnccl-dev, or set NCCL_HOME'
  elif trial.stderr().contains('cublasLt.h')
    fault = 'finds no cublasLt.h; install libcublas-dev, or add its folders to CPATH and LIBRARY_PATH'
  elif trial.returncode() != 0
    fault = 'does not work; if it refuses g++, name an older one in NVCC_PREPEND_FLAGS=-ccbin=g++-12. It said:\n' + trial.stderr()
  endif
  if fault != '' and (get_option('cuda').enabled() or get_option('gpu_toolkits').length() > 0)
    error(nvcc, fault)
  elif fault != ''
    warning('building for the CPU only, since', nvcc, fault)
    subdir_done()
  endif

  known = []
  foreach code : run_command(nvcc, '--list-gpu-code', check: true).stdout().split()
    known += code.startswith('sm_5') ? [] : [code.replace('sm_', '')]
  endforeach
  cards = []
  foreach card : 'all' in asked ? ['60', '61', '70', '75', '80', '90', '100', '120'] + asked : asked
    if card.split('-on-')[0] in known and card.split('-on-')[-1] in known and card not in cards
      cards += card
    endif
  endforeach
  if cards.length() == 0
    error('CUDA @0@ compiles for @1@, which -Dgpu_architectures leaves out; Pascal and Volta need CUDA 12, and Blackwell 12.8 or later'.format(version, ','.join(known)))
  endif
  served += cards
  message('CUDA @0@ plugin for @1@, by @2@'.format(version, ','.join(cards), nvcc))
  toolkits += {'nvcc': nvcc, 'major': major, 'includes': includes, 'libraries': libraries, 'cards': cards}
endforeach

foreach card : asked
  if card not in served
    error('no toolkit compiles for -Dgpu_architectures=@0@; write 8.6 as 86, and mind that Pascal and Volta need CUDA 12 in -Dgpu_toolkits, and Blackwell 12.8 or later'.format(card))
  endif
endforeach
