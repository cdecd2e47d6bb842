"""Each way to install gives a lockstep that answers a batch from outside the checkout."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from support.installs import BUILD, answer_batch, output_of, package
from support.jobs import SMALL, write_small_model
from support.program import ROOT, Server, environment, run

pytestmark = pytest.mark.no_sanitizer


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_small_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def expected(model, tmp_path_factory):
    answers = answer_batch(model, tmp_path_factory.mktemp("job"))
    assert len(answers) == 2 and all(answers.values())
    return answers


def assert_whole(prefix):
    plugins = "liblockstep-cuda*.so"
    built = {it.name for it in BUILD.glob(f"kernels/cuda/{plugins}")}
    installed = {it.name for it in prefix.glob(f"lib/lockstep/{plugins}")}
    assert installed <= built and bool(installed) == bool(built)
    for folder, place in ("docs", "share/doc/lockstep"), ("slurm", "share/lockstep"):
        assert sorted(os.listdir(prefix / place / folder)) == sorted(os.listdir(ROOT / folder))
    assert list(prefix.glob("share/man/man1/lockstep.1*"))
    assert (prefix / "share/bash-completion/completions/lockstep").exists()


def test_version_names_the_build_cuda_and_mpi():
    first, *rest = run("--version").stdout.splitlines()
    assert re.fullmatch(r"lockstep \d+\.\d+\.\d+", first)
    assert (
        f'version = "{first.split()[1]}"' in (ROOT / "transport/python/pyproject.toml").read_text()
    )
    facts = dict(line.split(": ", 1) for line in rest)
    assert re.match(r"commit \S+, \w+, \w+ \d", facts["build"])
    majors = re.findall(r"^plugin: CUDA (\d+)\.\d+ for \d", "\n".join(rest), re.M)
    files = [*BUILD.glob("kernels/cuda/liblockstep-*.so"), *BUILD.glob("../lib/*/liblockstep-*.so")]
    assert sorted(majors) == sorted(re.findall(r"cuda(\d+)\.so", str(files)))
    assert majors or facts["plugin"] == "none, so no CUDA"
    release = output_of("mpirun", "--version").splitlines()[0].split()[-1]
    assert re.fullmatch(rf"Open MPI v{release}, from /\S+; built with Open MPI v\S+", facts["MPI"])


def test_the_tarball_runs_wherever_it_is_unpacked(model, expected, tmp_path):
    output_of("tar", "-xf", package("tar", tmp_path), "-C", tmp_path)
    (unpacked,) = tmp_path.glob("lockstep-*/bin")
    prefix = unpacked.parent.rename(tmp_path / "another place")
    assert_whole(prefix)
    assert sum(it.stat().st_size for it in prefix.rglob("*")) < 50e6
    (tmp_path / "link").symlink_to(prefix / "bin/lockstep")
    assert answer_batch(model, tmp_path / "job", program=tmp_path / "link") == expected

    loaded = dict(re.findall(r"(\S+) => (.*) \(", output_of("ldd", prefix / "bin/lockstep")))
    carried = {name for name, path in loaded.items() if path.startswith(str(prefix))}
    assert "libzmq.so.5" in carried and not any("libmpi" in name for name in carried)
    notices = prefix / "share/doc/lockstep/notices"
    credited = dict(re.findall(r"^(lib\S+): (.*)", (notices / "README").read_text(), re.M))
    assert set(credited) == carried
    for name in re.findall(r"terms in (\S+)", " ".join(credited.values())):
        assert "copyright" in (notices / name).read_text().lower()
    assert "Apache License" in (notices.parent / "LICENSE").read_text()


@pytest.mark.campaign
def test_the_deb_needs_no_cuda(model, expected, tmp_path):
    deb = package("deb", tmp_path)
    depends = output_of("dpkg-deb", "--field", deb, "Depends")
    assert "openmpi-bin" in depends and "libzmq5" in depends
    assert not re.search("cuda|cublas|nccl|nvidia", depends)
    assert "Inst lockstep" in output_of("apt-get", "install", "--simulate", "--reinstall", deb)
    output_of("dpkg-deb", "--extract", deb, tmp_path)
    assert_whole(tmp_path / "usr")
    assert answer_batch(model, tmp_path / "job", program=tmp_path / "usr/bin/lockstep") == expected
    if shutil.which("lintian"):
        output_of("lintian", "--fail-on", "error,warning", deb)


@pytest.mark.campaign  # pip fetches its build tools and the client's packages.
def test_the_wheel_brings_what_the_client_needs(model, expected, tmp_path):
    output_of(sys.executable, "-m", "venv", tmp_path / "venv")
    output_of(tmp_path / "venv/bin/pip", "install", package("wheel", tmp_path))
    script = """import json, sys, lockstep_client
with lockstep_client.Client(sys.argv[1]) as client:
    reply = client.complete("Once", temperature=0, max_tokens=8, ignore_eos=True)
print(ascii(reply["choices"][0]["text"]))"""
    with Server(model, *SMALL) as server:
        said = output_of(tmp_path / "venv/bin/python", "-Ic", script, server.endpoint, cwd=tmp_path)
    assert said == f"{expected['Once']!a}\n"


@pytest.mark.campaign
@pytest.mark.timeout(1800)
def test_a_clone_installs_to_any_prefix_with_the_mpi_on_path(model, expected, tmp_path):
    """Builds the last commit. LOCKSTEP_TEST_MPI may name the prefix of a second Open MPI."""
    mpi = os.environ.get("LOCKSTEP_TEST_MPI")
    module = {"PATH": f"{mpi}/bin:{os.environ['PATH']}"} if mpi else {}
    clone, prefix = tmp_path / "clone", tmp_path / "my prefix"
    output_of("git", "clone", "--depth=1", ROOT.as_uri(), clone)
    commit = output_of("git", "-C", clone, "describe", "--always").strip()
    options = ("-Dcuda=disabled", "-Dtests=disabled", "-Dwerror=true", f"-Dprefix={prefix}")
    output_of(clone / "scripts/build", *options, env=environment(module))
    output_of("meson", "install", "-C", clone / "build", env=environment(module))
    shutil.rmtree(clone)

    program = prefix / "bin/lockstep"
    version = run("--version", program=program).stdout
    assert f"commit {commit}," in version
    if mpi:
        assert Path(re.search(r"from (.*);", version)[1]).is_relative_to(mpi)
    assert answer_batch(model, tmp_path / "job", program=program, env=module) == expected
