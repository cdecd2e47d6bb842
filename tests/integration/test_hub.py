"""Models by hub id, against a hub on loopback, in a cache shared with huggingface_hub."""

import contextlib
import fcntl
import json
import os
import pty
import socket
import ssl
import subprocess

import huggingface_hub
import pytest
import safetensors.numpy

from support.hub import Hub, etag_of
from support.program import Job, run, wait_until

MODEL = Hub.repository
WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
SHARDS = [f"model-0000{number}-of-00006.safetensors" for number in range(1, 7)]
PROMPT = ["--prompt", "Once upon a time", "--temperature", 0, "--max-tokens", 8]


@pytest.fixture(scope="module")
def files(stories):
    unwanted = {"README.md": b"Stories", "pytorch_model.bin": b"a pickle"}
    return {path.name: path.read_bytes() for path in stories.iterdir()} | unwanted


@pytest.fixture(scope="module")
def sharded(files):
    tensors = safetensors.numpy.load(files[WEIGHTS])
    homes = {name: SHARDS[place % len(SHARDS)] for place, name in enumerate(sorted(tensors))}
    shards = {
        shard: safetensors.numpy.save({n: t for n, t in tensors.items() if homes[n] == shard})
        for shard in SHARDS
    }
    index = json.dumps({"metadata": {}, "weight_map": homes}).encode()
    return {n: content for n, content in files.items() if n != WEIGHTS} | shards | {INDEX: index}


@pytest.fixture(scope="module")
def answer(stories):
    return run("generate", "--model", stories, *PROMPT).stdout


@pytest.fixture
def hub(files):
    with Hub() as hub:
        hub.publish(files)
        yield hub


class User:
    """Someone with a home of their own, and none of this machine's settings."""

    def __init__(self, hub, home):
        self.hub = hub
        self.cache = home / ".cache" / "huggingface" / "hub"
        self.folder = self.cache / "models--someone--stories"
        inherited = (
            "HF_",
            "HUGGING",
            "TRANSFORMERS_",
            "XDG_",
            "REQUESTS_CA",
            "CURL_CA",
            "SSL_CERT",
        )
        self.env = {
            name: None
            for name in os.environ
            if name.startswith(inherited) or name.lower().endswith("_proxy")
        } | {"HOME": home, "HF_ENDPOINT": hub.url}

    def generate(self, *arguments, start=run, env=(), **options):
        command = ["generate", "--model", MODEL, *PROMPT, *arguments]
        return start(*command, env=self.env | dict(env), **options)

    def plan(self, *arguments, model=MODEL, env=(), **options):
        """Needs only the config."""
        command = ["plan", "--model", model, "--ranks", 1, "--gpu-memory", "1G", *arguments]
        return run(*command, env=self.env | dict(env), **options)

    def snapshot(self, ref="main"):
        return self.folder / "snapshots" / self.hub.refs[ref]

    def blob(self, name=WEIGHTS, suffix=""):
        content = self.hub.commits[self.hub.refs["main"]][name]
        return self.folder / "blobs" / (etag_of(name, content) + suffix)

    def download_with_python(self, name, **options):
        return huggingface_hub.hf_hub_download(
            MODEL, name, cache_dir=self.cache, endpoint=self.hub.url, token=False, **options
        )


@pytest.fixture
def user(hub, tmp_path):
    return User(hub, tmp_path)


def test_download_is_what_huggingface_hub_would_have_cached(hub, user, files, answer):
    assert user.generate(ranks=2).stdout == answer
    wanted = sorted(files.keys() - {"README.md", "pytorch_model.bin"})
    assert hub.downloads() == wanted
    assert hub.ranges(WEIGHTS) == [None]  # Once, for both ranks.

    hub.requests.clear()
    for name in wanted:
        path = user.download_with_python(name, local_files_only=True)
        assert path == user.download_with_python(name) == str(user.snapshot() / name)
        assert os.readlink(path) == f"../../blobs/{user.blob(name).name}"
        assert user.blob(name).read_bytes() == files[name]
    assert hub.downloads() == []
    assert huggingface_hub.scan_cache_dir(user.cache).warnings == []
    absent = huggingface_hub.try_to_load_from_cache(MODEL, "chat_template.jinja", user.cache)
    assert absent is huggingface_hub._CACHED_NO_EXIST


def test_cache_of_huggingface_hub_needs_no_network(hub, user, sharded, answer):
    hub.publish(sharded)
    for name in sharded:
        user.download_with_python(name)
    hub.requests.clear()
    assert user.generate(env={"HF_HUB_OFFLINE": "1"}).stdout == answer
    assert hub.requests == []
    hub.close()
    assert user.generate().stdout == answer

    user.blob(SHARDS[3]).unlink()
    assert SHARDS[3] in user.generate(expect=2).stderr
    message = user.generate(env={"HF_HUB_OFFLINE": "1"}, expect=2).stderr
    assert SHARDS[3] in message and "HF_HUB_OFFLINE" in message


def test_only_a_deleted_shard_is_downloaded_again(hub, user, sharded, answer):
    hub.publish(sharded)
    assert user.generate().stdout == answer
    user.blob(SHARDS[1]).unlink()
    hub.requests.clear()
    assert user.generate().stdout == answer
    assert hub.downloads() == [SHARDS[1]]


def test_silent_hub_does_not_hold_up_a_cached_model(hub, user):
    user.generate()
    hub.silent = True
    hub.requests.clear()
    assert "using the cached" in user.generate(env={"HF_HUB_ETAG_TIMEOUT": 600}, timeout=30).stderr
    assert len(hub.requests) == 1


def test_plan_takes_only_the_config(hub, user):
    user.plan()
    assert hub.downloads() == ["config.json", "generation_config.json"]


@pytest.mark.parametrize("ranks", [1, 2])
def test_lack_of_memory_is_foreseen_before_the_download(hub, user, ranks):
    log = user.generate("--num-gpu-blocks-override", 2, ranks=ranks, expect=2).stderr
    warning, refusal = (line for line in log.splitlines() if "pass --max-model-len 32" in line)
    assert warning.split("resume: ")[1] in refusal
    assert log.index(warning) < log.index(f"downloading 1 MB of {MODEL}")
    cached = user.generate("--num-gpu-blocks-override", 2, ranks=ranks, expect=2).stderr
    assert "by the config" not in cached


def test_model_that_is_far_too_large_is_named_at_once(hub, user, files):
    config = json.loads(files["config.json"]) | {"intermediate_size": 2**20, "hidden_size": 2**15}
    hub.publish(files | {"config.json": json.dumps(config).encode()})
    assert "resume: the model does not fit" in user.generate(expect=2).stderr


@pytest.mark.parametrize(("layers", "first"), [("1,999", 1), ("1,500,499", 1), ("1,1,998", 2)])
def test_only_the_first_rank_that_lacks_memory_warns(hub, user, files, layers, first):
    sizes = {"intermediate_size": 2**20, "num_hidden_layers": 1000}  # 0.8 GB a layer.
    config = json.loads(files["config.json"]) | sizes
    hub.publish(files | {"config.json": json.dumps(config).encode()})
    stages = layers.count(",") + 1
    options = ["-pp", stages, "--pipeline-layers", layers, "--max-num-batched-tokens", 16]
    log = user.generate(*options, "--max-num-seqs", 1, ranks=stages, expect=2).stderr
    (warning,) = (line for line in log.splitlines() if "by the config" in line)
    assert f"rank {first}" in warning.partition("by the config")[0]


def test_foresight_repeats_no_message(user):
    log = user.generate("--gpu-memory-utilization", 0.5).stderr
    assert log.count("has no effect on the CPU") == 1 and "by the config" not in log


def test_branch_is_followed_and_commit_is_not(hub, user, files):
    user.plan()
    old = hub.refs["main"]
    new = hub.publish(files | {"config.json": files["config.json"] + b"\n"})
    hub.requests.clear()
    user.plan("--revision", old)
    assert hub.requests == []
    user.plan()
    assert (user.folder / "refs" / "main").read_text() == new
    assert hub.downloads() == ["config.json"]  # The other blob is shared.

    proposed = hub.publish(files, "refs/pr/7")
    user.plan("--revision", "refs/pr/7")
    assert (user.folder / "refs" / "refs" / "pr" / "7").read_text() == proposed


def test_failed_update_keeps_the_older_commit_usable(hub, user, files):
    user.plan()
    old = hub.refs["main"]
    hub.publish(files | {"config.json": files["config.json"] + b"\n"})
    hub.faults["config.json"] = ["damage"]
    assert f"--revision {old}" in user.plan(expect=2).stderr
    user.plan(env={"HF_HUB_OFFLINE": "yes"})


@pytest.mark.parametrize(
    ("variable", "below"),
    [
        ("HF_HUB_CACHE", "."),
        ("HUGGINGFACE_HUB_CACHE", "."),
        ("HF_HOME", "hub"),
        ("XDG_CACHE_HOME", "huggingface/hub"),
    ],
)
def test_variable_moves_the_cache(user, tmp_path, variable, below):
    user.plan(env={variable: "~/elsewhere"})
    assert (tmp_path / "elsewhere" / below / user.folder.name).is_dir()
    user.plan("--download-dir", tmp_path / "chosen", env={variable: "~/elsewhere"})
    assert (tmp_path / "chosen" / user.folder.name).is_dir()
    assert not user.cache.exists()


def test_broken_and_stalled_downloads_resume(hub, user, files, answer):
    hub.faults[WEIGHTS] = ["cut", "stall", "no ranges"]
    hub.statuses = [503, 429]
    assert user.generate(env={"HF_HUB_DOWNLOAD_TIMEOUT": 1}).stdout == answer
    size = len(files[WEIGHTS])
    assert hub.ranges(WEIGHTS) == [None, f"bytes={size // 2}-", f"bytes={size * 3 // 4}-"]


def test_killed_download_resumes(hub, user, files, answer):
    hub.faults[WEIGHTS] = ["stall"]
    half, partial = len(files[WEIGHTS]) // 2, user.blob(suffix=".incomplete")
    with user.generate(start=Job) as job:
        wait_until(lambda: partial.exists() and partial.stat().st_size == half, "half the file")
        job.process.kill()
    assert not (user.snapshot() / WEIGHTS).exists()
    assert user.generate().stdout == answer
    assert hub.ranges(WEIGHTS) == [None, f"bytes={half}-"]


def test_download_that_never_moves_times_out(hub, user):
    hub.faults["config.json"] = ["dead"] * 10
    message = user.plan(env={"HF_HUB_DOWNLOAD_TIMEOUT": 0.2}, expect=2).stderr
    assert "config.json" in message and "nothing came for 0.2 s" in message


def test_damaged_remains_are_downloaded_again(hub, user, answer):
    partial = user.blob(suffix=".incomplete")
    partial.parent.mkdir(parents=True)
    partial.write_bytes(bytes(1000))
    assert user.generate().stdout == answer
    assert hub.ranges(WEIGHTS) == ["bytes=1000-", None]


@pytest.mark.parametrize("name", [WEIGHTS, "tokenizer.json"])
def test_damaged_download_is_never_used(hub, user, name):
    hub.faults[name] = ["damage"]
    assert f"{name} of {MODEL} arrived damaged" in user.generate(expect=2).stderr
    assert list(user.blob(name).parent.glob(user.blob(name).name + "*")) == []
    assert not (user.snapshot() / name).is_symlink()


def test_waits_for_the_holder_of_a_lock(hub, user, files, answer):
    lock = user.cache / ".locks" / user.folder.name / user.blob(suffix=".lock").name
    lock.parent.mkdir(parents=True)
    with open(lock, "w") as holder:
        fcntl.flock(holder, fcntl.LOCK_EX)
        message = user.generate(env={"HF_HUB_DOWNLOAD_TIMEOUT": 0.1}, expect=2).stderr
        assert f"another process holds {lock}" in message
        with user.generate(start=Job) as job:
            job.await_log("waiting for another process")
            user.blob().write_bytes(files[WEIGHTS])
            fcntl.flock(holder, fcntl.LOCK_UN)
            assert (job.wait(), job.stdout) == (0, answer)
    assert hub.ranges(WEIGHTS) == []


@pytest.mark.parametrize("store", ["localhost", "127.0.0.1"], ids=["other host", "other port"])
def test_token_reaches_the_hub_alone(hub, user, answer, store):
    hub.store_url = hub.store_url.replace("localhost", store)
    hub.gate = "hf_opensesame"
    message = user.plan(expect=2).stderr
    assert "is gated" in message and "set HF_TOKEN" in message
    token_file = user.cache.parent / "token"
    token_file.parent.mkdir(parents=True)
    token_file.write_text(hub.gate + "\r\n")
    message = user.plan(env={"HF_TOKEN": "hf_stale"}, expect=2).stderr
    assert "the token in HF_TOKEN" in message and "hf_stale" not in message

    result = user.generate("--log-level", "debug")
    assert result.stdout == answer and hub.gate not in result.stderr
    assert [r.headers["Authorization"] for r in hub.requests if r.server == "store"] == [None]


def test_certificates_are_checked(files, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=hub"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*request.split(), *names, "-keyout", key, "-out", certificate], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with Hub(tls) as hub:
        hub.publish(files)
        assert "CURL_CA_BUNDLE" in User(hub, tmp_path).plan(expect=2).stderr
        for variable in ["CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"]:
            User(hub, tmp_path / variable).plan(env={variable: certificate})


def test_proxy_variables_are_obeyed(hub, user):
    with socket.socket() as proxy:  # Bound, and refusing.
        proxy.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        assert "https_proxy" in user.plan(env={"http_proxy": address}, expect=2).stderr
        assert hub.requests == []
        user.plan(env={"http_proxy": address, "no_proxy": "127.0.0.1"})


@pytest.mark.parametrize(
    ("arguments", "options", "words"),
    [
        ([], {"model": "someone/storeis"}, "check the spelling"),
        ([], {"model": "/no/such/folder"}, "No such file or directory"),
        ([], {"model": "someone/../stories"}, "give a folder, or a hub id"),
        (["--revision", "v9"], {}, 'has no revision "v9"'),
        (["--revision", "../../x"], {}, "is not a revision"),
        (["--revision", "main"], {"model": "."}, "is a folder"),
        ([], {"env": {"HF_HUB_OFFLINE": "1"}}, "HF_HUB_OFFLINE is set"),
        ([], {"env": {"HF_ENDPOINT": "127.0.0.1"}}, "starts with https://"),
        ([], {"env": {"HF_HUB_DOWNLOAD_TIMEOUT": "soon"}}, "number of seconds"),
        ([], {"env": {"HOME": "/dev/null"}}, "HF_HOME or --download-dir"),
    ],
)
def test_mistake_gets_cause_and_cure(user, arguments, options, words):
    assert words in user.plan(*arguments, expect=2, **options).stderr


@pytest.mark.parametrize(
    ("headers", "words"),
    [
        ({"X-Linked-Etag": '"../../elsewhere"'}, "no usable ETag"),
        ({"X-Repo-Commit": "../../elsewhere"}, "names no commit"),
        ({"X-Linked-Size": 10}, "sends more"),
        ({"X-Linked-Size": 10**18}, "at a larger disk"),
    ],
)
def test_wrong_description_is_refused(hub, user, headers, words):
    hub.headers = headers
    assert words in user.plan(expect=2).stderr


def test_full_disk_is_named_and_the_download_resumes(hub, user, answer):
    limited = ["bash", "-c", 'trap "" XFSZ; ulimit -f 500; exec "$@"', "bash"]
    assert "free some space" in user.generate(prefix=limited, expect=2).stderr
    assert user.generate().stdout == answer
    assert hub.ranges(WEIGHTS) == [None, "bytes=512000-"]


def test_pickles_are_refused_and_not_downloaded(hub, user, files):
    hub.publish({name: content for name, content in files.items() if name != WEIGHTS})
    message = user.generate(expect=2).stderr
    assert "only pickled weights" in message and "save_pretrained" in message
    assert "pytorch_model.bin" not in hub.downloads()


@pytest.mark.parametrize("shard", ["../../x.safetensors", "/x.safetensors", "pytorch_model.bin"])
def test_index_names_only_safetensors_of_the_repository(hub, user, sharded, shard):
    hub.publish(sharded | {INDEX: json.dumps({"weight_map": {"w": shard}}).encode()})
    assert "not a safetensors file of the repository" in user.generate(expect=2).stderr


@pytest.mark.parametrize("name", ["gptq_model-4bit-128g.safetensors", "output.safetensors"])
def test_weights_under_another_name(hub, user, files, answer, name):
    hub.publish({name if old == WEIGHTS else old: content for old, content in files.items()})
    assert user.generate().stdout == answer
    assert user.generate(env={"HF_HUB_OFFLINE": "1"}).stdout == answer


def test_mirror_without_lists(hub, user, sharded, answer):
    hub.publish(sharded)
    hub.lists = False
    assert user.generate().stdout == answer


def test_tokenizer_model(hub, user, data):
    hub.publish({"tokenizer.model": (data / "tokenizers/llama-2/tokenizer.model").read_bytes()})
    assert run("tokenize", "--model", MODEL, input="Hello", env=user.env).stdout == "[1, 15043]\n"


def test_gguf_files(hub, user, data):
    path = data / "checkpoints" / "llama-2-tiny-random.gguf"
    answer = run("generate", "--model", path, *PROMPT).stdout
    hub.publish({"x.F16.gguf": path.read_bytes(), "mmproj-F16.gguf": b"eyes"})
    assert user.generate().stdout == answer
    assert hub.downloads() == ["x.F16.gguf"]
    assert user.generate(env={"HF_HUB_OFFLINE": "1"}).stdout == answer

    parts = [f"Q8_0/x-Q8_0-0000{number}-of-00002.gguf" for number in (1, 2)]
    others = {"config.json": b"{}", "x.BF16.gguf": b"", **dict.fromkeys(parts, b"junk")}
    hub.publish({"x.F16.gguf": path.read_bytes(), **others})
    user.plan(model=f"{MODEL}:f16")
    user.plan(model=f"{MODEL}:x.F16.gguf", env={"HF_HUB_OFFLINE": "1"})
    for model in MODEL, f"{MODEL}:Q2_K":
        assert f"{MODEL}:NAME from: F16, BF16, Q8_0" in user.plan(model=model, expect=2).stderr
    hub.requests.clear()
    assert "not a GGUF file" in user.plan(model=f"{MODEL}:Q8_0", expect=2).stderr
    assert all((user.snapshot() / part).exists() for part in parts)


def test_bar_on_a_terminal_and_lines_in_a_log(hub, user, tmp_path):
    hub.faults[WEIGHTS] = ["slow", "slow"]
    log = user.generate().stderr
    assert f"downloading 1 MB of {MODEL}" in log and "\r" not in log and "\033" not in log

    screen, terminal = pty.openpty()
    user.generate("--download-dir", tmp_path / "again", stderr=terminal)
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError):  # How a terminal ends.
        while True:
            shown += os.read(screen, 1 << 16)
    os.close(screen)
    assert f"\r[{'#' * 30}] 100%, 1 of 1 MB" in shown.decode()
