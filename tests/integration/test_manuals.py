"""The man page and the completion scripts, as mandoc and the shells read them."""

import re
import shlex
import shutil
import subprocess

import pytest

from support.installs import output_of
from support.program import run

pytestmark = pytest.mark.no_sanitizer

# Each completes the line in its argument, and prints the offers one a line.
BASH = r"""
source ./script
COMP_LINE=$1
read -ra COMP_WORDS <<<"${1//=/ = }"
[[ $1 != *' ' ]] || COMP_WORDS+=('')
COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
_lockstep lockstep "${1##*[ =]}" "${COMP_WORDS[COMP_CWORD - 1]}"
printf '%s\n' "${COMPREPLY[@]}"
"""
FISH = "source ./script; complete --do-complete $argv[1] | string replace -r '^.*=|\t.*' ''; true"
ZSH = r"""
zmodload zsh/zpty
zpty shell zsh -f
zpty -w shell 'autoload compinit; compinit -D -u; source ./script
compadd() {
    local -a found; builtin compadd -O found "$@"; print -rl -- $found >>offers
    builtin compadd "$@"
}
finish() { zle complete-word; print "DONE$((1+1))" }; zle -N finish; bindkey "^T" finish'
zpty -w -n shell "$1"$'\C-t'
zpty -r shell seen '*DONE2*'
zpty -d shell
cat offers
"""
SHELLS = {"bash": (BASH, "bash"), "zsh": (ZSH, "zsh"), "fish": (FISH,)}


def options_in(text):
    """The long options with which the lines of a help text begin."""
    return set(re.findall(r"^ {2,7}(?:-\w+, )?--(?:\[no-\])?([a-z0-9-]+)(?:\s|$)", text, re.M))


def test_the_man_page_has_every_option():
    page = run("--man").stdout
    faults = subprocess.run(["mandoc", "-Tlint", "-Wwarning"], input=page, text=True, stdout=-1)
    assert [it for it in faults.stdout.splitlines() if "missing date" not in it] == []
    text = re.sub(".\b", "", output_of("mandoc", "-Tascii", "-Owidth=1000", input=page))
    listed = run("--manual").stdout.partition("## Other engines")[0]
    names = set(re.findall(r"^\|`(?:-\w+, )?--(?:\[no-\])?([a-z0-9-]+)", listed, re.M))
    assert len(names) > 100 and options_in(text) == names
    assert '{"rope_type": "yarn", "factor": 4}' in text
    assert "Sequences that run at once. Default: 256. Commands: generate, serve," in text


@pytest.mark.parametrize("shell", SHELLS)
def test_completion(shell, tmp_path):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    (tmp_path / "script").write_text(run("--completion", shell).stdout)
    (tmp_path / "my requests.jsonl").touch()

    def offers(line):
        (tmp_path / "offers").write_text("")
        script, *name = SHELLS[shell]
        said = output_of(shell, "-c", script, *name, f"lockstep {line}", cwd=tmp_path, timeout=60)
        words = (shlex.split(it)[0] if "\\" in it else it for it in said.splitlines())
        return set(filter(None, words))

    assert offers("ser") == {"serve"}
    assert offers("bench ") == {"step", "throughput", "coordinator"}
    for command in "status", "bench step", "run-batch":
        offered = {it.removeprefix("--").removeprefix("no-") for it in offers(f"{command} --")}
        assert offered == options_in(run(*command.split(), "--help").stdout)
    assert "--no-enable-prefix-caching" in offers("serve m --enforce-eager --no-enable-p")
    assert offers("serve m --device ") == {"auto", "cpu", "cuda"}
    assert offers("serve --device=c") == {"cpu", "cuda"}
    assert offers("serve --port ") == set()
    assert offers("batch -i my") == offers("serve my") == {"my requests.jsonl"}


def test_another_shell_is_refused():
    assert "write bash, zsh or fish" in run("--completion", "csh", expect=2).stderr
