"""A real Slurm of two nodes, each with a network, a name and eight pretended GPUs of its own."""

import contextlib
import os
import re
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from support.jobs import require
from support.program import PROGRAM, ROOT, environment, wait_until

NAMESPACES = ("unshare", "--net", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child")
CONFIG = """
ClusterName=test
SlurmctldHost=n2
SlurmUser=root
AuthInfo=cred_expire=10
StateSaveLocation=/run/state
SlurmdSpoolDir=/run/%n
TmpFS=/run/%n
SlurmdPidFile=/run/%n.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
MessageTimeout=60
GresTypes=gpu
KillWait=5
NodeName=n[1-2] CPUs=64 Gres=gpu:8
PartitionName=usual Nodes=ALL Default=YES
PartitionName=urgent Nodes=ALL PriorityTier=2
"""
ENDED = {"COMPLETED", "FAILED", "CANCELLED", "TIMEOUT"}


class Cluster:
    """A context manager. Commands run on n2, and a job's script on n1."""

    def __init__(self, folder):
        for name in ("munged", "slurmctld", "slurmd", "sbatch"):
            if not shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin"):
                pytest.skip(f"Slurm cannot start: {name} is not installed")
        require(*NAMESPACES, "ip", "link", "add", "type", "veth")
        self._folder = folder
        (folder / "slurm.conf").write_text(CONFIG)
        # The tests may themselves be a job of another Slurm.
        foreign = [name for name in os.environ if re.match("S(LURM|BATCH|RUN|QUEUE|INFO)_", name)]
        self._variables = {
            **dict.fromkeys(foreign),
            "SLURM_CONF": folder / "slurm.conf",
            "TMPDIR": "/run",
            "LOCKSTEP": PROGRAM,
        }

    def __enter__(self):
        self._first = subprocess.Popen(
            [*NAMESPACES, Path(__file__).with_suffix(".sh")],
            cwd=self._folder,
            env=environment(self._variables),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        try:
            assert self._first.stdout.readline(), "cluster.sh failed"
            wait_until(lambda: self.run("sinfo", "-h", "-o", "%t") == "idle", "the nodes")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._first.communicate(timeout=10)
        self._first.kill()
        self._first.wait()
        for log in self._folder.glob("*.log"):
            print(f"==== {log.name}\n{log.read_text()}")

    def prefix(self, folder):
        """What runs a command on n2, in that folder."""
        pid = self._first.pid
        inside = ("--net", "--uts", "--mount", f"--pid=/proc/{pid}/ns/pid_for_children")
        return ["nsenter", "--target", str(pid), *inside, "env", f"--chdir={folder}"]

    def run(self, *command, folder="/", env=None):
        """Returns its standard output."""
        done = subprocess.run(
            [*self.prefix(folder), *map(str, command)],
            env=environment({**self._variables, **(env or {})}),
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def submit(self, folder, flags, script, *arguments, env=None):
        """`sbatch FLAGS slurm/SCRIPT.sbatch ARGUMENTS`, from a folder that gets the logs."""
        command = ("sbatch", "--parsable", *flags, ROOT / "slurm" / f"{script}.sbatch", *arguments)
        return SlurmJob(self, folder, self.run(*command, folder=folder, env=env))


class SlurmJob:
    def __init__(self, cluster, folder, name):
        self._cluster, self._folder, self.id = cluster, folder, name

    def task(self, index):
        return SlurmJob(self._cluster, self._folder, f"{self.id}_{index}")

    @property
    def log(self):
        return "".join(log.read_text() for log in self._folder.glob(f"lockstep-*-{self.id}.log"))

    def __getitem__(self, field):
        """As scontrol shows it."""
        return re.search(
            rf"\b{field}=(\S*)", self._cluster.run("scontrol", "show", "job", self.id)
        )[1]

    def signal(self, *flags):
        self._cluster.run("scancel", *flags, self.id)

    def _hurry(self):
        """Spares a requeued job its wait. Returns its state."""
        state, reason = self._cluster.run("squeue", "-htall", "-o%T %r", "-j", self.id).split(
            " ", 1
        )
        if (state, reason) == ("PENDING", "BeginTime"):
            time.sleep(1.1)  # A node takes a start in the second of the last end for a stale one.
            update = f"scontrol update JobId={self.id} StartTime=now || true"  # It may have begun.
            self._cluster.run("sh", "-c", update)
        return state

    def until(self, condition, what):
        """Waits for something that must come before the job's end."""

        def has_come():
            ended = self._hurry() in ENDED
            value = condition()
            assert value or not ended, f"the job ended before {what}:\n{self.log}"
            return value

        return wait_until(has_come, what, 120, interval=0.2)

    def wait(self):
        """Returns its last state, and its script's exit code."""
        wait_until(lambda: self._hurry() in ENDED, "the job's end", 240, interval=0.2)
        print(self.log)
        return self["JobState"], int(self["ExitCode"].split(":")[0])
