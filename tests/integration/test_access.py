"""Keys, admin operations and encryption."""

import json
import shutil
import subprocess

import pytest
import zmq

from support import scripted
from support.program import Server, run

BODY = {"prompt": "1"}
OPERATIONS = ["completion", "chat", "tokenize", "detokenize", "cancel", "status", "models"]
ADMIN_OPERATIONS = ["shutdown", "load_adapter", "unload_adapter"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return scripted.write(tmp_path_factory.mktemp("scripted"))


def test_keys_guard_every_operation(model, tmp_path):
    keys = tmp_path / "keys"
    keys.write_text("secret-one\nsecret-two\n")
    options = ["--api-key", "secret-flag", "--api-key-file", keys, "--log-level", "debug"]
    with Server(model, *options, env={"LOCKSTEP_ADMIN_KEY": "secret-admin"}) as server:
        for key in None, "", "secret-on", "secret-one\0", "secret-wrong":
            client = server.client(key=key)
            for op in [*OPERATIONS, *ADMIN_OPERATIONS, "unknown"]:
                error = client.refusal(op)
                assert error["type"] == "authentication_error"
                assert "secret" not in error["message"]
        for key in "secret-flag", "secret-one", "secret-two", "secret-admin":
            assert server.client(key=key).call("completion", BODY)["choices"]
        for op in ADMIN_OPERATIONS:
            assert server.client(key="secret-one").refusal(op)["code"] == "admin_key_required"

        status = ["status", "--endpoint-file", server.endpoint_file]
        assert "no API key" in run(*status, expect=2).stderr
        assert "ready" in run(*status, "--api-key-file", keys).stdout
        assert "ready" in run(*status, env={"VLLM_API_KEY": "secret-two"}).stdout
        assert "secret" not in server.endpoint_file.read_text()

        user = server.client(key="secret-one")
        endless = user.send("completion", {"prompt": "a", "n": 100, "max_tokens": 16000})
        assert user.call("status")["requests_open"] == 1
        assert server.client(key="secret-admin").call("shutdown") == {}
        assert user.result(endless, "error")["error"]["code"] == "shutting_down"
        assert server.wait() == 0
        assert "secret" not in server.stderr + server.stdout


def test_without_keys_inference_is_open_and_admin_is_off(model):
    with Server(model, "--bind", "tcp://localhost:0") as server:
        assert server.endpoint.startswith("tcp://127.0.0.1:")
        for key in None, "EMPTY":
            client = server.client(key=key)
            assert client.call("completion", BODY)["choices"]
            for op in ADMIN_OPERATIONS:
                assert client.refusal(op)["code"] == "admin_disabled"
        assert "without an API key" not in server.stderr


@pytest.mark.parametrize(("options", "warned"), [([], True), (["--api-key", "k"], False)])
def test_an_open_address_without_a_key_warns(model, options, warned):
    """In a network namespace of its own, so that nothing is really exposed."""
    isolated = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*isolated, "true"], check=False).returncode:
        pytest.skip("cannot make a network namespace")
    with Server(model, "--bind", "tcp://*:0", *options, prefix=isolated) as server:
        assert ("without an API key" in server.stderr) == warned


def test_a_key_that_failed_to_arrive_does_not_open_the_server(model):
    serve = ["serve", "--model", model, "--bind", "tcp://127.0.0.1:0"]
    assert "LOCKSTEP_API_KEY is empty" in run(*serve, env={"LOCKSTEP_API_KEY": ""}, expect=2).stderr


def test_keys_in_the_environment_do_not_lock_out_generate(model):
    result = run("generate", "--model", model, "--prompt", "1", env={"LOCKSTEP_API_KEY": "k"})
    assert result.stdout == "p\n"


def test_curve_with_a_key_from_a_file(model, tmp_path):
    public, secret = zmq.curve_keypair()
    (tmp_path / "key").write_bytes(secret + b"\n")
    with Server(model, "--curve-key-file", tmp_path / "key", "--api-key", "k") as server:
        assert server.info["curve_server_key"] == public.decode()
        assert secret.decode() not in server.stderr
        own_public, own_secret = zmq.curve_keypair()
        curve = {
            zmq.CURVE_SERVERKEY: public,
            zmq.CURVE_PUBLICKEY: own_public,
            zmq.CURVE_SECRETKEY: own_secret,
        }
        assert server.client(key="k", options=curve).call("completion", BODY)["choices"]
        # CURVE admits any client's key pair, so it does not replace the API key.
        assert server.client(options=curve).refusal("status")["type"] == "authentication_error"

        status = ["status", "--connect", server.endpoint, "--api-key", "k"]
        assert "ready" in run(*status, f"--curve-server-key={public.decode()}").stdout
        for wrong in [], [f"--curve-server-key={own_public.decode()}"]:
            assert "--curve-server-key" in run(*status, *wrong, expect=2).stderr
        assert "Z85" in run(*status, "--curve-server-key", "short", expect=2).stderr


def test_curve_with_a_key_for_the_run(model):
    with Server(model, "--curve") as server:
        result = run("submit", "--endpoint-file", server.endpoint_file, "--prompt", "1")
        assert json.loads(result.stdout)["body"]["choices"][0]["text"] == "p"
