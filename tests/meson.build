cmocka = dependency('cmocka', required: get_option('tests'))
if not cmocka.found()
  subdir_done()
endif

# Each folder of unit/ adds rows of [name, sources, dependencies].
unit_tests = []
foreach folder : ['common', 'checkpoint', 'kernels', 'transport', 'coordinator', 'rank', 'cli']
  subdir('unit' / folder)
endforeach

foreach row : unit_tests
  program = executable('test_' + row[0], row[1], dependencies: [row[2], cmocka])
  test(row[0], program, protocol: 'tap', env: {'CMOCKA_MESSAGE_OUTPUT': 'TAP'}, timeout: 300)
endforeach
