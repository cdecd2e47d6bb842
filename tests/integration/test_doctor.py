"""`lockstep doctor`, on this host and with a fake driver in front of any real one."""

import json
import os
import resource
import shutil
import subprocess
import uuid

import pytest

from support.program import MPIRUN, PROGRAM, ROOT, run


def by_check(findings):
    for finding in findings:
        assert finding["cure"] or finding["level"] in ("ok", "note"), finding
    return {finding["check"]: finding for finding in findings}


def examine(*arguments, **options):
    """The findings about the first host and about the job."""
    report = json.loads(run("doctor", "--json", *arguments, **options).stdout)
    return by_check(report["hosts"][0]["findings"]), by_check(report["job"])


def compile_library(path, source):
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", path], input=source, check=True)


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    compile_library(folder / "libcuda.so.1", (ROOT / "tests/support/fake_driver.c").read_bytes())
    (folder / "libnvidia-ml.so.1").symlink_to("libcuda.so.1")
    return folder


@pytest.fixture
def faked(driver, tmp_path):
    """Examines with the fake driver, from a copy of the program that has no plugin beside it."""
    program = shutil.copy(PROGRAM, tmp_path)
    bundled = PROGRAM.parent.parent / "lib" / "lockstep"
    libraries = f"{driver}:{bundled}:{os.environ.get('LD_LIBRARY_PATH', '')}".rstrip(":")

    def faked(*arguments, expect=2, **settings):
        env = {"LD_LIBRARY_PATH": libraries, **settings}
        return examine(*arguments, env=env, program=program, expect=expect)

    return faked


def test_host_is_described_as_the_system_describes_it():
    host, job = examine("--device", "cpu")
    assert host["CPUs"]["data"]["usable"] == len(os.sched_getaffinity(0))
    assert host["topology"]["data"]["threads"] == os.cpu_count()
    assert host["open files"]["detail"] == str(resource.getrlimit(resource.RLIMIT_NOFILE)[0])
    assert 0 < host["shared memory"]["data"]["free_bytes"] <= shutil.disk_usage("/dev/shm").total
    launcher = subprocess.check_output(["mpirun", "--version"], text=True).splitlines()[0]
    assert (host["mpirun"]["detail"], host["mpirun"]["level"]) == (launcher, "ok")
    assert launcher.split()[-1] in host["MPI"]["detail"]
    assert list(job) == ["rank 0"]


def test_cramped_host_gets_warnings_with_cures(tmp_path):
    cramped = f'ulimit -n 256; exec taskset -c {min(os.sched_getaffinity(0))} "$@"'
    env = {"TMPDIR": tmp_path / "gone", "NCCL_ALGO": "\033[2J\udcff"}
    text = run("doctor", "--device", "cpu", prefix=["sh", "-c", cramped, "sh"], env=env).stdout
    lines = [" ".join(line.split()) for line in text.splitlines()]
    for finding, cure in [
        ("warning open files 256", "ulimit -n"),
        ("warning CPUs 1 of", "--cpus-per-task"),
        ("warning temporary files cannot write", "TMPDIR"),
    ]:
        (place,) = [place for place, line in enumerate(lines) if line.startswith(finding)]
        assert cure in lines[place + 1]
    assert "NCCL_ALGO=?[2J?" in text and lines[-1].startswith("0 problems, ")


def test_cards(faked):
    host, _ = faked()
    assert host["driver"]["detail"] == "570.12.34, for CUDA up to 12.8"
    assert host["GPU 1"]["data"] == {
        "name": "Fake H100",
        "uuid": f"GPU-{uuid.UUID(bytes=bytes(range(1, 256, 16)))}",
        "capability": 90,
        "memory_bytes": 80 << 30,
        "free_bytes": 10 << 30,
    }
    assert [host[f"GPU {index}"]["level"] for index in range(3)] == ["ok", "warning", "ok"]
    assert "compute capability 7.5" in host["GPU 2"]["detail"]
    assert "no bfloat16" in host["GPU 2"]["detail"] and "bfloat16" not in host["GPU 0"]["detail"]
    assert host["peer access"]["detail"] == "not between 0-2 1-2"
    assert faked(FAKE_CARDS=2)[0]["peer access"]["level"] == "ok"


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (None, "has no CUDA plugin"),
        (b"const int ls_backend_cuda[64] = {-1};", "is not a CUDA plugin of version"),
        (b"void lost(void); void (*needed)(void) = lost;", "undefined symbol: lost"),
        (b"int raise(int); __attribute__((constructor)) void die() { raise(9); }", "crashed"),
    ],
    ids=["missing", "mismatched", "incomplete", "crashing"],
)
def test_bad_plugin_is_a_problem_on_a_host_with_cards(faked, tmp_path, source, words):
    if source:
        compile_library(tmp_path / "liblockstep-cuda13.so", source)
    host, _ = faked(FAKE_CARDS=1)
    assert host["GPU 0"]["level"] == "ok"
    assert host["CUDA plugin"]["level"] == "problem" and words in host["CUDA plugin"]["detail"]


LABELS = {13: "13.0 90 75/80/90/100/120", 12: "12.9 80 60/70/80"}


def install_plugin(folder, major):
    """The fake plugin, with the label of a real one after its end."""
    fake = PROGRAM.parent / "tests" / "tools" / "libfake_cards.so"
    if not fake.exists():
        pytest.skip(f"{fake} is not built")
    label = f"lockstep CUDA plugin: {LABELS[major]}\0".encode()
    (folder / f"liblockstep-cuda{major}.so").write_bytes(fake.read_bytes() + label)


@pytest.mark.parametrize(
    ("majors", "cuda", "capability", "words"),
    [
        ((13, 12), 13000, 86, "CUDA 13.0 for 7.5, 8.0, 9.0, 10.0, 12.0; it loads"),
        ((13, 12), 12020, 86, "CUDA 12.9 for 6.0, 7.0, 8.0; it loads"),  # Driver 535.
        ((13, 12), 13000, 61, "CUDA 12.9 for 6.0, 7.0, 8.0; it loads"),
        ((12,), 12090, 90, "it loads"),  # Through PTX, which this driver is new enough for.
        ((12,), 12040, 90, "; build a plugin with -Dgpu_toolkits=FOLDER_OF_CUDA_12 -Dgpu_arch"),
        ((13,), 12040, 89, "upgrade the driver to 580 or later, or build"),
        ((13,), 13000, 70, "; build a plugin with -Dgpu_toolkits=FOLDER_OF_CUDA_12 -Dgpu_arch"),
        ((13, 12), 11080, 80, "upgrade the driver to 525"),
        ((13, 12), 13000, 52, "6.0 is needed"),
    ],
)
def test_plugin_suits_driver_and_card(faked, tmp_path, majors, cuda, capability, words):
    for major in majors:
        install_plugin(tmp_path, major)
    settings = {"FAKE_CUDA": cuda, "FAKE_CAPABILITY": capability, "CUDA_VISIBLE_DEVICES": 0}
    host, _ = faked(FAKE_CARDS=1, expect=None, **settings)
    plugin, level = host["CUDA plugin"], "ok" if "it loads" in words else "problem"
    assert words in f"{plugin['detail']}; {plugin['cure']}"
    assert plugin["level"] == host["GPU 0"]["level"] == level


def test_plugin_that_lacks_a_library_gives_way_to_the_other(faked, tmp_path):
    install_plugin(tmp_path, 12)
    source = f'char label[] = "lockstep CUDA plugin: {LABELS[13]}"; void lost(), (*f)() = lost;'
    compile_library(tmp_path / "liblockstep-cuda13.so", source.encode())
    host, _ = faked(FAKE_CARDS=1, FAKE_CUDA=13000, CUDA_VISIBLE_DEVICES=0, expect=None)
    assert host["CUDA plugin"]["detail"].startswith("CUDA 12.9 for")


@pytest.mark.parametrize(
    ("outcome", "words", "cure"),
    [
        (803, "does not match the kernel's driver", "reboot"),
        (802, "fabric", "nvidia-fabricmanager"),
        (999, "CUDA_ERROR_FAKE, 999", "dmesg"),
        ("hang", "hung for 2 s", "dmesg"),
        ("crash", "crashed", "dmesg"),
    ],
)
def test_broken_driver(faked, outcome, words, cure):
    driver = faked("--watchdog-timeout", 2, FAKE_INIT=outcome)[0]["driver"]
    assert driver["level"] == "problem" and words in driver["detail"] and cure in driver["cure"]


@pytest.mark.parametrize(("outcome", "words"), [(100, "no card"), (34, "stub")])
def test_having_no_gpu_is_a_problem_only_if_one_is_asked_for(faked, outcome, words):
    assert words in faked(FAKE_INIT=outcome, expect=0)[0]["driver"]["detail"]
    host, job = faked("--device", "cuda", FAKE_INIT=outcome)
    assert host["driver"]["level"] == job["job"]["level"] == "problem"


def test_collectives_are_checked_and_timed_under_a_launcher():
    _, job = examine("--device", "cpu", ranks=3)
    assert list(job) == ["rank 0", "rank 1", "rank 2", "collectives", "broadcast", "all-reduce"]
    for name in ["broadcast", "all-reduce"]:
        assert job[name]["data"]["small_seconds"] > 0 and job[name]["data"]["large_seconds"] > 0


def test_rank_that_is_worse_off_than_its_neighbour_is_shown():
    limited = 'if [ "$PMIX_RANK" = 1 ]; then ulimit -n 300; fi; exec "$@"'
    launch = [*MPIRUN, "-np", 2, "sh", "-c", limited, "sh"]
    report = json.loads(run("doctor", "--json", "--device", "cpu", prefix=launch).stdout)
    assert [host["rank"] for host in report["hosts"]] == [0, 1]
    assert [finding["check"] for finding in report["hosts"][1]["findings"]] == ["open files"]


def test_launch_without_pmix_still_gets_its_report():
    step = {"SLURM_STEP_ID": 0, "SLURM_STEP_NUM_TASKS": 4, "SLURM_PROCID": 0}
    host, job = examine("--device", "cpu", env=step, expect=2)
    assert "MPI" in host and "--mpi=pmix" in job["launch"]["cure"]


def test_unwritable_output():
    with open("/dev/full", "w") as full:
        assert "No space left" in run("doctor", "--device", "cpu", stdout=full, expect=74).stderr
