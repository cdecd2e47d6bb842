# What is installed beside the program and its plugins.
datadir = get_option('datadir')
manuals = []
foreach file, made : {
  'lockstep.1': [['--man'], get_option('mandir') / 'man1'],
  'lockstep': [['--completion', 'bash'], datadir / 'bash-completion/completions'],
  '_lockstep': [['--completion', 'zsh'], datadir / 'zsh/site-functions'],
  'lockstep.fish': [['--completion', 'fish'], datadir / 'fish/vendor_completions.d'],
}
  manuals += custom_target(
    output: file,
    command: [lockstep, made[0]],
    capture: true,
    install: get_option('b_sanitize') == 'none', # So that a sanitized program is not run to build.
    install_dir: made[1],
    install_mode: 'rw-r--r--',
  )
endforeach
alias_target('manuals', manuals)

install_data('../LICENSE', '../README.md', install_dir: datadir / 'doc/lockstep')
install_subdir(meson.project_source_root() / 'docs', install_dir: datadir / 'doc/lockstep')
install_subdir(meson.project_source_root() / 'slurm', install_dir: datadir / 'lockstep')
