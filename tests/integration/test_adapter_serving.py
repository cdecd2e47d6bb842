"""Adapters by name: in every door, while files and the catalog change, and when they are wrong."""

import json
import shutil
import sys

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from support import adapters, models
from support.batches import LEAN, Batch, line
from support.hub import Hub
from support.program import ROOT, Server, run, wait_until
from support.web import Web

ADMIN_KEY = "admin"
PROMPT = "Adapters come and go, and a prompt fills three blocks."
GREEDY = {"prompt": PROMPT, "temperature": 0, "max_tokens": 8, "ignore_eos": True}
ADDED = ["<tool>", "<done>"]
Q_PROJ = "base_model.model.model.layers.0.self_attn.q_proj"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    recipe = models.Recipe("Llama", {"max_position_embeddings": 4096})
    return models.write_model(tmp_path_factory.mktemp("model") / "tiny", recipe)


@pytest.fixture(scope="module")
def root(model, tmp_path_factory):
    """A folder of the adapters a, b, c and tokens. The last has a template and an end token too."""
    folder = tmp_path_factory.mktemp("adapters")
    for seed, name in enumerate("abc"):
        adapters.write_adapter(model, folder / name, seed, target_modules=["q_proj", "v_proj"])
    saved = {"target_modules": ["o_proj"], "modules_to_save": ["embed_tokens", "lm_head"]}
    tokens = adapters.write_adapter(model, folder / "tokens", added_tokens=ADDED, **saved)
    (tokens / "chat_template.jinja").write_text("<tool>{{ messages[0].content }}")
    settings = tokens / "tokenizer_config.json"
    settings.write_text(json.dumps({**json.loads(settings.read_text()), "eos_token": "<done>"}))
    return folder


@pytest.fixture(scope="module")
def expected(model, root):
    """By adapter, with None for the model: the tokens that peft gives for GREEDY."""
    import torch
    from transformers import AutoTokenizer

    answers = {}
    for name in None, "a", "b", "c":
        reference = (
            adapters.load_adapted(model, root / name) if name else models.load_reference(model)
        )
        ids = AutoTokenizer.from_pretrained(model).encode(PROMPT)
        with torch.no_grad():
            for _ in range(GREEDY["max_tokens"]):
                ids.append(
                    int(reference(torch.tensor([ids])).logits[0, -1, : models.TOKENS].argmax())
                )
        answers[name] = ids[-GREEDY["max_tokens"] :]
    assert len(set(map(tuple, answers.values()))) == len(answers)
    return answers


@pytest.fixture(scope="module")
def server(model, root):
    """Two replicas, each with room for one adapter, so that most requests move one."""
    b = {"name": "b", "path": str(root / "b"), "base_model_name": "elder"}
    modules = [f"a={root / 'a'}", json.dumps(b), f"tokens={root / 'tokens'}"]
    options = ["-dp", 2, "--served-model-name", "base", "--admin-key", ADMIN_KEY, *LEAN]
    options += ["--dtype", "float32", "--lora-folder", root, "--lora-modules", *modules]
    with Server(model, *options, ranks=2) as server:
        yield server


@pytest.fixture
def admin(server):
    client = server.client(key=ADMIN_KEY)
    yield client
    for name in names(client)[4:]:
        client.call("unload_adapter", {"lora_name": name})


@pytest.fixture
def copy(root, request):
    """A folder of its own under the root, with the files of adapter a."""
    folder = shutil.copytree(root / "a", root / f"copy-{id(request)}")
    yield folder
    shutil.rmtree(folder, ignore_errors=True)


def names(client):
    return [it["id"] for it in client.call("models")["data"]]


def body_for(name, **fields):
    return {**GREEDY, "model": name, "return_token_ids": True, **fields}


def tokens_of(reply):
    return reply["choices"][0]["token_ids"]


def answer(client, name, **fields):
    return tokens_of(client.call("completion", body_for(name, **fields)))


def load(name, path, **fields):
    return "load_adapter", {"lora_name": name, "lora_path": str(path), **fields}


def test_the_model_field_picks_the_adapter(server, expected):
    client, web = server.client(), Web(server.url)
    asked = ["a", None, "b", "base"] * 10
    for name, id in [(name, client.send("completion", body_for(name))) for name in asked]:
        reply = client.result(id)
        assert reply["model"] == (name or "base")
        assert tokens_of(reply) == expected.get(name, expected[None])
    assert tokens_of(web.ok("/v1/completions", body_for("b"))) == expected["b"]
    assert web("/v1/completions", body_for("d")).refusal == (404, "model_not_found")
    listed = {it["id"]: it.get("parent") for it in web.ok("/v1/models")["data"]}
    assert listed == {"base": None, "a": "base", "b": "elder", "tokens": "base"}
    assert web.ok("/v1/models/a")["root"].endswith("/a")


def test_the_prefix_cache_goes_by_content(admin, root, copy, expected):
    def cached(name, adapter):
        reply = admin.call("completion", body_for(name, cache_salt="content"))
        assert tokens_of(reply) == expected[adapter]
        return reply["usage"]["prompt_tokens_details"]["cached_tokens"]

    admin.call(*load("x", copy))
    assert [cached("x", "a"), cached("b", "b"), cached(None, None)] == [0, 0, 0]
    assert cached("x", "a") == cached("a", "a") == 48
    shutil.copytree(root / "c", copy, dirs_exist_ok=True)
    assert admin.refusal(*load("x", copy))["code"] == "adapter_exists"
    admin.call(*load("x", copy, load_inplace=True))
    assert cached("x", "c") == 0


def test_a_running_request_outlives_its_adapter(admin, root, copy, expected):
    long = {"max_tokens": 800, "stream": True}
    alone = [t for it in admin.stream("completion", body_for("a", **long)) for t in tokens_of(it)]
    admin.call(*load("x", copy))
    running = admin.send("completion", body_for("x", **long))
    first = admin.next_reply(running)
    admin.call("unload_adapter", {"lora_name": "x"})
    shutil.rmtree(copy)
    assert admin.refusal("completion", body_for("x"))["code"] == "model_not_found"
    admin.call(*load("x", "c"))
    assert answer(admin, "x") == expected["c"]
    *chunks, last = admin.replies(running)
    assert last["event"] == "done"
    assert [token for it in [first, *chunks] for token in tokens_of(it["body"])] == alone


def test_a_queue_outlives_the_files_that_are_overwritten_for_a_new_version(
    admin, root, copy, expected
):
    admin.call(*load("x", copy))
    queue = admin.send("completion", body_for("x", n=128, max_tokens=30, stream=True))
    first = admin.next_reply(queue)
    shutil.copytree(root / "b", copy, dirs_exist_ok=True)
    admin.call(*load("x", copy, load_inplace=True))
    assert answer(admin, "x") == expected["b"]
    *chunks, last = admin.replies(queue)
    assert last["event"] == "done"
    answers = [[] for _ in range(128)]
    for it in first, *chunks:
        answers[it["body"]["choices"][0]["index"]] += tokens_of(it["body"])
    assert [it[:8] for it in answers] == [expected["a"]] * 128


def test_files_that_changed_never_answer_under_the_old_name(admin, root, copy, expected):
    admin.call(*load("x", copy))
    admin.call(*load("pusher", "c"))  # It takes every replica's one place.
    shutil.copytree(root / "b", copy, dirs_exist_ok=True)
    error = admin.refusal("completion", body_for("x"))
    assert (error["code"], error["type"]) == ("adapter_unavailable", "server_error")
    assert str(copy) in error["message"]
    shutil.copytree(root / "a", copy, dirs_exist_ok=True)
    assert answer(admin, "x") == expected["a"]


def test_a_load_that_a_rank_refuses_changes_nothing(admin, copy, expected):
    admin.call(*load("x", "c"))
    name = f"{Q_PROJ}.lora_B.weight"
    adapters.change_tensors(copy, lambda all: {**all, name: all[name] * np.nan})
    error = admin.refusal(*load("x", copy, load_inplace=True))
    assert error["code"] == "invalid_adapter"
    assert name in error["message"] and "rank" in error["message"]
    admin.refusal(*load("y", copy))
    assert names(admin)[4:] == ["x"]
    assert answer(admin, "x") == expected["c"]


def test_one_rank_of_the_last_stage_refuses_for_all(model, root, copy, expected):
    """Meanwhile sequences speculate, and preempt each other in a small cache."""
    name = f"{Q_PROJ}.lora_B.weight".replace("layers.0", "layers.1")

    def spoil_last_head(tensors):
        spoilt = tensors[name].copy()
        spoilt[-1] = np.nan
        return {**tensors, name: spoilt}

    adapters.change_tensors(copy, spoil_last_head)
    options = [*LEAN, "-tp", 2, "-pp", 2, "--dtype", "float32", "--admin-key", ADMIN_KEY]
    options += ["--num-gpu-blocks-override", 14, "--max-model-len", 128, "--lora-folder", root]
    options += ["--speculative-method", "ngram", "--num-speculative-tokens", 2, "--max-loras", 2]
    with Server(model, *options, "--lora-modules", f"a={root / 'a'}", ranks=4) as server:
        admin = server.client(key=ADMIN_KEY)
        asked = ["a", None, "a", "a"]
        sent = [admin.send("completion", body_for(it, max_tokens=50)) for it in asked]
        assert admin.refusal(*load("x", copy))["message"].startswith("rank 3 on ")
        admin.call(*load("b", "b"))
        assert names(admin)[1:] == ["a", "b"]
        assert answer(admin, "b") == expected["b"]
        answers = [tokens_of(admin.result(id)) for id in sent]
        assert [it[:8] for it in answers] == [expected[it] for it in asked]
        assert answers[0] == answers[2] == answers[3]
        assert admin.call("status")["preemptions"] > 0


def test_added_tokens_belong_to_their_adapter(server):
    client, first = server.client(), models.BASE_CONFIG["vocab_size"]
    named = {"model": "tokens"}
    assert client.call("tokenize", {"prompt": "<tool><done>", **named})["tokens"] == [
        first,
        first + 1,
    ]
    assert client.call("tokenize", {"prompt": "<tool>", "model": "a"})["count"] == len("<tool>")
    assert client.call("detokenize", {"tokens": [first], **named})["prompt"] == "<tool>"
    for op, body in ("detokenize", {"tokens": [first]}), ("completion", {"prompt": [first]}):
        assert client.refusal(op, {**body, "model": "a"})["code"] == "invalid_value"

    chat = {"messages": [{"role": "user", "content": "x"}], "return_token_ids": True, **named}
    choice = client.call("chat", {**chat, "logit_bias": {str(first): 100}, "max_tokens": 2})[
        "choices"
    ][0]
    assert choice["prompt_token_ids"][0] == first
    assert choice["message"]["content"] == "<tool><tool>"
    choice = client.call("chat", {**chat, "logit_bias": {str(first + 1): 100}})["choices"][0]
    assert (choice["finish_reason"], choice["token_ids"]) == ("stop", [first + 1])
    choice = client.call("chat", {**chat, "guided_choice": ["yes"]})["choices"][0]
    assert choice["message"]["content"] == "yes"

    hot = {"temperature": 100, "max_tokens": 400, "seed": 1}
    sent = [client.send("completion", body_for(name, **hot)) for name in ("tokens", "a", None)]
    highest = [max(tokens_of(client.result(id))) for id in sent]
    assert highest[0] >= models.TOKENS > max(highest[1:])


def test_loading_stays_under_the_folder(server, admin, root, copy, tmp_path):
    outside = shutil.copytree(root / "a", tmp_path / "outside")
    (copy / "link").symlink_to(outside)
    for path in outside, f"../{'../' * 20}{outside}", copy / "link", "none", f"{root}-sibling":
        assert admin.refusal(*load("x", path))["code"] == "adapter_not_found"
    (copy / "link").unlink()
    weights = copy / "adapter_model.safetensors"
    weights.unlink()
    weights.symlink_to(outside / weights.name)
    assert admin.refusal(*load("x", copy))["code"] == "path_not_allowed"
    weights.unlink()
    weights.symlink_to(root / "b" / weights.name)
    admin.call(*load("x", copy))

    assert server.client().refusal(*load("y", "a"))["code"] == "admin_key_required"
    assert admin.refusal(*load("base", "a"))["code"] == "adapter_exists"
    assert admin.refusal(*load("y,z", "a"))["param"] == "lora_name"
    assert admin.refusal(*load("y", "a", colour=1))["code"] == "unknown_parameter"
    assert admin.refusal("load_adapter", {"lora_name": "y"})["param"] == "lora_path"
    assert admin.refusal("unload_adapter", {"lora_name": "base"})["code"] == "model_not_found"


def test_http_and_the_python_client_load_and_unload(server, admin, expected, monkeypatch):
    web = Web(server.url, ADMIN_KEY)
    web.ok("/v1/load_lora_adapter", {"lora_name": "x", "lora_path": "c"})
    web.ok("/v1/lora/load", {"name": "y", "local_path": "b"})
    running = admin.send("completion", body_for("y", max_tokens=4000, n=100))

    def labels():
        families = text_string_to_metric_families(web("/metrics").content.decode())
        (info,) = [it.samples[0] for it in families if it.name == "vllm:lora_requests_info"]
        return info.labels["running_lora_adapters"] and info.labels

    assert wait_until(labels, "a token") == {
        "max_lora": "1",
        "running_lora_adapters": "y",
        "waiting_lora_adapters": "",
    }
    admin.send("cancel", id=running)
    web.ok("/v1/unload_lora_adapter", {"lora_name": "x"})
    web.ok("/v1/lora/unload?lora_name=y", method="DELETE")

    monkeypatch.setattr(sys, "path", [str(ROOT / "transport" / "python"), *sys.path])
    from lockstep_client import Client

    with Client(server.endpoint, key=ADMIN_KEY) as client:
        client.load_adapter("z", "c")
        assert tokens_of(client.complete(**body_for("z"))) == expected["c"]
        client.unload_adapter("z")
        assert len(client.models()) == 4


def renamed(old, new):
    return lambda all: {name.replace(old, new): tensor for name, tensor in all.items()}


@pytest.mark.parametrize(
    "rename",
    [
        renamed("base_model.model.", ""),
        renamed("base_model.model.model.", "base_model.model."),
        renamed("base_model.model.", "_orig_mod.module.base_model.model.base_model.model."),
        renamed(".weight", ".default.weight"),
    ],
)
def test_known_prefixes_are_mapped(admin, copy, expected, rename):
    adapters.change_tensors(copy, rename)
    admin.call(*load("x", copy))
    assert answer(admin, "x") == expected["a"]


def without(part):
    return lambda all: {name: tensor for name, tensor in all.items() if part not in name}


def with_tensor(name, *shape):
    return lambda all: {**all, name: np.ones(shape, "float32")}


FLAWS = [
    ({"peft_type": "IA3"}, "peft_type is IA3"),
    ({"task_type": "SEQ_CLS"}, "task_type is SEQ_CLS"),
    ({"lora_bias": True}, "lora_bias is not supported"),
    ({"layer_replication": [[0, 2], [1, 2]]}, "layer_replication is not supported"),
    ({"trainable_token_indices": [3]}, "trainable_token_indices is not supported"),
    ({"alora_invocation_tokens": [3]}, "alora_invocation_tokens is not supported"),
    ({"use_qalora": True}, "use_qalora is not supported"),
    ({"next_years_variant": {"a": 1}}, "next_years_variant is not supported"),
    ({"init_lora_weights": "pissa_niter_4"}, "init_lora_weights is pissa_niter_4"),
    ({"r": "4"}, 'r is "4", but must be a whole number'),
    ({"r": 5}, "has rank 4, but r and rank_pattern give it 5"),
    ({"rank_pattern": {"(": 4}}, "not a regular expression"),
    ({"use_dora": True}, "no lora_magnitude_vector"),
    ({"target_modules": ["q_proj"]}, "v_proj, which target_modules"),
    ({"layers_to_transform": 0}, "layers.1.self_attn.q_proj, which target_modules"),
    ({"base_model_name_or_path": "mistralai/Mistral-7B-v0.1"}, "made for another model"),
    ({"auto_mapping": {"base_model_class": "Qwen2ForCausalLM"}}, "made for another model"),
    (renamed("base_model.model.", "student."), "student.model.layers.0"),
    (renamed("layers.1.", "layers.2."), "this model has 2 layers"),
    (without("layers.1."), "targets model.layers.1.self_attn.q_proj but has no tensors"),
    (without("0.self_attn.q_proj.lora_B"), "lacks lora_B"),
    (with_tensor(f"{Q_PROJ}.lora_A.weight", 4, 128), "4 x 128 where this model needs 4 x 96"),
    (with_tensor(f"{Q_PROJ}.base_layer.bias", 96), "the setting bias"),
    (with_tensor("base_model.model.lm_head.weight", 303, 96), "save_embedding_layers=True"),
]


@pytest.mark.parametrize(("flaw", "words"), FLAWS, ids=[words for _, words in FLAWS])
def test_what_would_run_otherwise_than_in_peft_is_refused_by_name(admin, copy, flaw, words):
    if callable(flaw):
        adapters.change_tensors(copy, flaw)
    else:
        adapters.change_settings(copy, **flaw)
    error = admin.refusal(*load("x", copy))
    assert error["code"] == "invalid_adapter"
    assert words in error["message"]


def test_published_settings_are_understood(admin, copy, data):
    """With tensors that are not theirs, they fail only for those or for their model."""
    for path in (data / "configs" / "adapters").glob("*/adapter_config.json"):
        shutil.copy(path, copy)
        message = admin.refusal(*load("x", copy))["message"]
        assert "saved with" in message or "another model" in message


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["a={root}/a", "--max-lora-rank", 3], "it has rank 4, and --max-lora-rank is 3"),
        (["t={root}/tokens", "--lora-extra-vocab-size", 1], "2 tokens more"),
        (["{root}/a"], "write NAME=PATH"),
        (["a={root}/none"], "cannot open the adapter"),
        (["a={root}"], "has no adapter_config.json"),
        (["a={root}/a", "b={root}/b"], "choose it with --adapter"),
        (["a={root}/a", "a={root}/b", "--adapter", "a"], 'an adapter "a" already'),
    ],
)
def test_bad_modules_are_refused_before_the_weights(model, root, options, words):
    options = [str(it).format(root=root) for it in options]
    log = run("generate", model, "--prompt", "x", "--lora-modules", *options, expect=2).stderr
    assert words in log
    assert "KV cache" not in log


def test_a_server_does_not_start_with_what_a_rank_refuses(model, copy, tmp_path):
    adapters.change_tensors(copy, lambda all: {name: it * np.inf for name, it in all.items()})
    ports = ["--bind", "tcp://127.0.0.1:0", "--port", 0]
    log = run("serve", model, *LEAN, *ports, "--lora-modules", f"a={copy}", expect=2).stderr
    assert "not numbers" in log


def test_generate_takes_an_adapter_from_the_hub(server, model, root, tmp_path):
    text = server.client().call("completion", body_for("tokens"))["choices"][0]["text"]
    with Hub() as hub:
        hub.publish({path.name: path.read_bytes() for path in (root / "tokens").iterdir()})
        options = ["--temperature", 0, "--max-tokens", 8, "--ignore-eos", "--dtype", "float32"]
        options += ["--download-dir", tmp_path, "--lora-modules", f"t={hub.repository}"]
        env = {"HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": None, "no_proxy": "*"}
        assert (
            run("generate", model, *LEAN, "--prompt", PROMPT, *options, env=env).stdout
            == f"{text}\n"
        )
        assert {"adapter_model.safetensors", "tokenizer.json"} <= set(hub.downloads())


def test_a_batch_resumes_only_with_the_same_adapters(model, root, copy, expected, tmp_path):
    batch, asked = Batch(model, tmp_path), ["a", "b", None, "b", "a", "unknown"]
    batch.write("".join(line(str(i), **body_for(name)) + "\n" for i, name in enumerate(asked)))
    options = ["--dtype", "float32", "--lora-modules", f"b={root / 'b'}"]
    assert "5 good, 1 bad" in batch(*options, f"a={copy}", "--dry-run", expect=2).stdout
    batch(*options, f"a={copy}")
    batch.keep_lines(2)
    assert "of the adapter a differs; give --lora" in batch.refusal(*options, f"a={root / 'c'}")
    assert "of the adapter a is missing" in batch.refusal(*options)
    batch(*options, f"a={root / 'a'}", "--max-loras", 2)
    answers = batch.answers()
    assert answers.pop("5") == "model_not_found"
    assert {id: it[0]["token_ids"] for id, it in answers.items()} == {
        str(i): expected[name] for i, name in enumerate(asked[:5])
    }
    batch(*options, f"a={copy}", f"unknown={root / 'c'}", "--retry-errors")
    assert batch.answers()["5"][0]["token_ids"] == expected["c"]


def test_500_adapters_take_turns(model, root, expected, tmp_path):
    sources = ["abc"[number % 3] for number in range(500)]
    for number, source in enumerate(sources):
        folder = shutil.copytree(root / source, tmp_path / str(number))
        adapters.change_settings(folder, revision=str(number))
    modules = [f"{number}={tmp_path / str(number)}" for number in range(500)]
    options = ["--max-loras", 4, "--max-cpu-loras", 16, "--dtype", "float32", *LEAN]
    with Server(model, *options, "--lora-modules", *modules) as server:
        client = server.client()
        sent = [client.send("completion", body_for(str(n), max_tokens=3)) for n in range(500)]
        assert [tokens_of(client.result(id)) for id in sent] == [expected[it][:3] for it in sources]
        status = client.call("status")
        assert (status["adapters"], status["adapters_on_device"], status["adapters_on_host"]) == (
            500,
            4,
            16,
        )
