# A libFuzzer program for each fuzz_NAME.c, in the build that scripts/fuzz configures. Other builds
# only know how to compile them, for the linters.
fuzzing = '-fsanitize=fuzzer-no-link' in get_option('c_args')

foreach source : run_command('find', '.', '-name', 'fuzz_*.c', check: true).stdout().split()
  # Only the folders that it includes are built.
  text = import('fs').read(source)
  needs = [common]
  foreach folder : ['checkpoint', 'kernels', 'transport', 'coordinator', 'rank', 'cli']
    if text.contains('#include "@0@/'.format(folder))
      needs += get_variable(folder)
    endif
  endforeach

  build_target(
    import('fs').stem(source),
    source,
    target_type: fuzzing ? 'executable' : 'static_library',
    c_args: '-Wno-missing-prototypes',
    link_args: '-fsanitize=fuzzer',
    dependencies: needs,
    build_by_default: false,
  )
endforeach
