subdir('tools')

cmocka = dependency('cmocka', required: get_option('tests'))
if not cmocka.found()
  subdir_done()
endif

# cmocka 1.1.5 reports a case that skips as "not ok", which Meson takes for a failure.
bash = find_program('bash')
mend_skips = ['-o', 'pipefail', '-c', '"$0" | sed "/# SKIP/s/^not //"']

# A program for each unit/FOLDER/test_NAME.c. The other sources under unit/ are their fixtures.
fixture_sources = run_command('find', 'unit', '-name', '*.c', '!', '-name', 'test_*', check: true)
fixtures = static_library('fixtures', fixture_sources.stdout().split(), dependencies: [cli, cmocka])
foreach source : run_command('find', 'unit', '-name', 'test_*.c', check: true).stdout().split()
  name = import('fs').stem(source)
  program = executable(name, source, link_with: fixtures, dependencies: [cli, cmocka])
  test(
    name,
    bash,
    args: [mend_skips, program],
    protocol: 'tap',
    env: {'CMOCKA_MESSAGE_OUTPUT': 'TAP'},
    timeout: 300,
  )
endforeach
