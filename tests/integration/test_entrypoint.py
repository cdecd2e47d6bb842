"""The containers' entrypoint: what it passes on, and a server that it starts for an unknown uid."""

import json
import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest

from support.jobs import SHORT, require, write_small_model
from support.program import PROGRAM, ROOT, Job, run, wait_until
from support.web import Web

pytestmark = pytest.mark.no_sanitizer

ENTRYPOINT = ROOT / "packaging/container/entrypoint.sh"
DEFAULTS = ["--host=0.0.0.0", "--port=7860"]


@pytest.fixture
def enter(tmp_path):
    """Runs it before a lockstep that prints its arguments."""
    (tmp_path / "lockstep").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    (tmp_path / "lockstep").chmod(0o755)

    def enter(*arguments, expect=0, **variables):
        bare = ["env", "-i", f"PATH={tmp_path}", *(f"{k}={v}" for k, v in variables.items())]
        done = run(*arguments, program=ENTRYPOINT, prefix=bare, expect=expect, cwd=tmp_path)
        return done.stdout.splitlines(), done.stderr

    return enter


def test_each_variable_becomes_the_option_that_aphrodite_gave_it(enter):
    options = {
        "MODEL_NAME": "model",
        "REVISION": "revision",
        "DATATYPE": "dtype",
        "KVCACHE": "kv-cache-dtype",
        "CONTEXT_LENGTH": "max-model-len",
        "NUM_GPUS": "tensor-parallel-size",
        "GPU_MEMORY_UTILIZATION": "gpu-memory-utilization",
        "QUANTIZATION": "quantization",
        "ENFORCE_EAGER": "enforce-eager",
        "KOBOLD_API": "launch-kobold-api",
        "HOST": "host",
        "PORT": "port",
        "SSL_KEYFILE": "ssl-keyfile",
        "SSL_CERTFILE": "ssl-certfile",
    }
    words, _ = enter(**{name: f"a {name}" for name in options})
    assert words[0] == "serve"
    assert sorted(words[1:]) == sorted(f"--{it}=a {name}" for name, it in options.items())
    empty = dict.fromkeys(options, "") | {"MODEL_NAME": "m"}
    assert enter(**empty)[0] == ["serve", "--model=m", *DEFAULTS]


def test_additional_arguments_are_split_but_never_expanded_or_logged(enter):
    text = """ --a {"b":1}\n--c '{"d": 2}' "e f" '' * $HOME $(date) --hf-token secret """
    words, log = enter("--last", MODEL_NAME="m", API_KEY="secret", CMD_ADDITIONAL_ARGUMENTS=text)
    assert words[4:10] == ["--a", '{"b":1}', "--c", '{"d": 2}', "e f", ""]
    assert words[10:] == ["*", "$HOME", "$(date)", "--hf-token", "secret", "--last"]
    assert "--model=m" in log and "secret" not in log


def test_other_commands_get_what_applies_to_them(enter):
    variables = {"MODEL_NAME": "m", "PORT": 1}
    words, log = enter("bench", "step", "--json", **variables)
    assert words == ["bench", "step", "--model=m", "--json"] and "PORT changes nothing" in log
    words, log = enter("doctor", CMD_ADDITIONAL_ARGUMENTS="--seed 0", **variables)
    assert words == ["doctor"] and "MODEL_NAME changes nothing" in log
    assert enter("--version")[0] == ["--version"]
    assert enter("org/model")[0] == ["serve", *DEFAULTS, "org/model"]


def test_refusals(enter):
    assert "set MODEL_NAME" in enter(expect=2)[1]
    assert "does not close" in enter(expect=2, CMD_ADDITIONAL_ARGUMENTS="--a 'b")[1]
    assert "differ" in enter(expect=2, MODEL_NAME="m", API_KEY="a", LOCKSTEP_API_KEY="b")[1]


def test_it_serves_as_process_1_for_a_uid_with_no_passwd_entry_and_no_home():
    isolate = ("unshare", "--pid", "--fork", "--mount-proc")
    stranger = ("setpriv", "--reuid=424242", "--regid=424242", "--clear-groups")
    require(*isolate, *stranger, "true")
    with tempfile.TemporaryDirectory() as name:  # The stranger cannot enter pytest's folders.
        folder = Path(name)
        for file in PROGRAM, ENTRYPOINT:
            shutil.copy(file, folder)
        write_small_model(folder / "model")
        for path in folder, *folder.rglob("*"):
            os.chown(path, 424242, 424242)
        variables = (
            f"PATH={folder}:{os.environ['PATH']}",
            *("MODEL_NAME=model", "NUM_GPUS=2", "KVCACHE=fp8_e5m2", "CONTEXT_LENGTH=100"),
            *("GPU_MEMORY_UTILIZATION=0.5", "HOST=127.0.0.1", "PORT=0", "API_KEY=secret"),
            "CMD_ADDITIONAL_ARGUMENTS=--device cpu --bind tcp://127.0.0.1:0 --endpoint-file ready",
        )
        prefix = (*isolate, *stranger, "env", "-i", *variables)
        with Job(program=folder / ENTRYPOINT.name, prefix=prefix, cwd=folder) as job:
            wait_until(lambda: (folder / "ready").exists() or job.process.poll(), "the server")
            info = json.loads((folder / "ready").read_text())
            assert len(info["ranks"]) == 2 and "e5m2" in job.await_log(": serving ")
            assert Web(info["http"])("/v1/models").refusal == (401, "invalid_api_key")
            web = Web(info["http"], key="secret")
            assert web.ok("/v1/models")["data"][0]["max_model_len"] == 100
            assert web.ok("/v1/completions", SHORT)["usage"]["completion_tokens"] == 8

            # As `docker stop` does.
            pid = job.process.pid
            os.kill(int(Path(f"/proc/{pid}/task/{pid}/children").read_text()), signal.SIGTERM)
            assert job.wait(10) == 0
