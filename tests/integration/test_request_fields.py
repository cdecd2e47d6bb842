"""Formats, the samplers' fields and their defaults, on a model whose logits are a known table."""

import json
import re
import shutil

import jsonschema
import numpy as np
import pytest

from support import scripted
from support.program import Server, run, wait_until
from support.replies import both_ways, chat, complete, join
from support.scripted import LOGPROBS, TOKENIZER, ids

COUNT = TOKENIZER.get_vocab_size()
SCHEMA = {
    "type": "object",
    "properties": {"ok": {"type": "boolean"}, "n": {"enum": [1, 2, "é"]}},
    "required": ["ok", "n"],
    "additionalProperties": False,
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return scripted.write(tmp_path_factory.mktemp("scripted"))


@pytest.fixture(scope="module")
def client(model):
    with Server(model, "--max-model-len", 1024, "--threads", 1) as server:
        yield server.client()


def samples(client, count=6, **fields):
    body = {"prompt": "?", "n": count, "temperature": 1, "max_tokens": 200, **fields}
    choices = both_ways(client, "completion", body)["choices"]
    assert {choice["finish_reason"] for choice in choices} == {"stop"}
    return [choice["text"] for choice in choices]


@pytest.mark.parametrize(
    "fields",
    [
        {
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": "a", "schema": SCHEMA},
            }
        },
        {"response_format": {"type": "json_object", "schema": SCHEMA}},
        {"response_format": {"type": "json_object"}, "guided_json": SCHEMA},
        {"guided_json": json.dumps(SCHEMA), "guided_decoding_backend": "outlines"},
        {"structured_outputs": {"json": SCHEMA}},
    ],
)
def test_a_schema_in_every_spelling(client, fields):
    texts = samples(client, **fields)
    for text in texts:
        jsonschema.validate(json.loads(text), SCHEMA)
    assert len(set(texts)) > 1


@pytest.mark.parametrize(
    ("name", "value", "pattern"),
    [
        ("regex", r"[0-9]{3}-(é|x<)", r"[0-9]{3}-(é|x<)"),
        ("choice", ["a.", "</s>", "😀"], r"a\.|</s>|😀"),
        ("grammar", 'root ::= "(" [ab] ")"', r"\([ab]\)"),
        ("grammar", 'start: "(" ("a" | "b") ")"', r"\([ab]\)"),
    ],
)
def test_other_formats_in_both_spellings(client, name, value, pattern):
    texts = samples(client, **{f"guided_{name}": value})
    assert all(re.fullmatch(pattern, text) for text in texts)
    assert samples(client, structured_outputs={name: value}) == texts
    assert name != "grammar" or samples(client, grammar=value) == texts


def test_a_format_ends_an_answer_that_ignores_end_tokens(client):
    choice = complete(client, "a", guided_regex="zy", ignore_eos=True)
    assert (choice["text"], choice["finish_reason"]) == ("zy", "length")


def test_any_json_object(client):
    closing = dict.fromkeys(ids('"', "}", "]"), 5)
    texts = samples(client, response_format={"type": "json_object"}, logit_bias=closing)
    assert all(isinstance(json.loads(text), dict) for text in texts)
    assert samples(client, structured_outputs={"json_object": True}, logit_bias=closing) == texts


def test_a_model_that_favours_spaces(client):
    fields = {
        "guided_json": SCHEMA,
        "logit_bias": dict.fromkeys(TOKENIZER.encode(" \n\t\r").ids, 50),
    }
    for text in samples(client, **fields):
        jsonschema.validate(json.loads(text), SCHEMA)
        assert not re.search(r"\s\s", text)
    for text in samples(client, guided_whitespace_pattern="\t", **fields):
        assert set(re.findall(r"\s+", text)) == {"\t"}
    compact = samples(client, structured_outputs={"disable_any_whitespace": True}, **fields)
    assert not re.search(r"\s", "".join(compact))


def test_what_cannot_be_enforced_is_refused_by_name_beside_good_streams(client):
    good = {"prompt": "a", "max_tokens": 400, "temperature": 0, "guided_regex": "[a-d]*"}
    streams = [client.send("completion", {**good, "stream": True}) for _ in range(10)]
    odd = {"type": "json_schema", "json_schema": {"schema": {"$ref": "other.json"}}}
    for fields, param, words in [
        ({"response_format": odd}, "response_format", "$ref"),
        ({"guided_regex": "(a)\\1"}, "guided_regex", "guided_regex"),
        (
            {"guided_json": SCHEMA, "guided_whitespace_pattern": "("},
            "guided_whitespace_pattern",
            "white",
        ),
        ({"guided_json": SCHEMA, "guided_regex": "a"}, "guided_regex", "guided_json"),
        ({"guided_regex": "a", "structured_outputs": {"regex": "b"}}, "regex", "spelling"),
        ({"dynatemp_max": 1, "dynatemp_high": 2}, "dynatemp_high", "spelling"),
        (
            {"guided_regex": "ab", "custom_token_bans": ids("b")},
            "guided_regex",
            "no token was left",
        ),
    ]:
        error = client.refusal("completion", {"prompt": "a", **fields})
        assert (error["param"], words in error["message"]) == (param, True), error
    for id in streams:
        (choice,) = join(reply["body"] for reply in client.replies(id)[:-1])
        assert choice["text"] == "bcda" * 100


def first_tokens(client, **fields):
    """Those of 400 draws, from a distribution that is known."""
    body = {"prompt": "?", "n": 400, "max_tokens": 1, "seed": 1, "return_token_ids": True}
    choices = client.call("completion", body | fields)["choices"]
    return {choice["token_ids"][0] for choice in choices}


ROW = LOGPROBS[ids("?")[0], :COUNT]
SHARES = np.array([0.4, 0.25, 0.15, 0.12, 0.08])
FIVE = ids(*"ABCDE")
SHAPED = {
    "allowed_token_ids": FIVE,
    "logit_bias": {id: float(np.log(p) - ROW[id]) for id, p in zip(FIVE, SHARES, strict=True)},
}


@pytest.mark.parametrize(
    ("fields", "kept"),
    [
        ({}, "ABCDE"),
        ({"top_a": 0.8}, "ABC"),
        ({"epsilon_cutoff": 1300}, "ABC"),
        ({"eta_cutoff": 1500}, "ABCD"),
        ({"typical_p": 0.3}, "BC"),
        ({"nsigma": 1}, "AB"),
        ({"dynatemp_min": 0.01, "dynatemp_max": 0.02}, "A"),
        ({"dynatemp_low": 0.01, "dynatemp_high": 1, "dynatemp_exponent": 100}, "A"),
        ({"smoothing_factor": 100}, "A"),
        ({"xtc_probability": 1, "xtc_threshold": 0.2}, "BCDE"),
        ({"mirostat_mode": 2, "mirostat_tau": 1.2}, "AB"),
        ({"min_p": 0.5, "temperature": 100}, "ABCDE"),
        ({"min_p": 0.5, "temperature": 100, "temperature_last": True}, "AB"),
        ({"custom_token_bans": ids("A"), "bad_words": ["C"]}, "BDE"),
    ],
)
def test_each_sampler_by_its_name(client, fields, kept):
    assert first_tokens(client, **SHAPED, **fields) == set(ids(*kept))


def test_tail_free_by_its_name(client):
    assert set(FIVE[:1]) <= first_tokens(client, **SHAPED, tfs=0.5) < set(FIVE)


def test_fields_that_look_back(client):
    def text(prompt, **fields):
        return complete(client, prompt, max_tokens=3, **fields)["text"]

    assert text("abcda") == "bcd"
    assert re.match("b[^c]", text("abcda", no_repeat_ngram_size=3))
    assert re.match("bc[^d]", text("a", bad_words=["bcd"]))
    assert re.match("b[^c]", text("abcda", dry_multiplier=50))
    assert re.match("bc[^d]", text("abcda", dry_multiplier=50, dry_allowed_length=3))
    assert text("abcda", dry_multiplier=50, dry_sequence_breakers=["a", "c"]) == "bcd"
    assert text("abcda", dry_multiplier=50, dry_range=4) == "bcd"
    assert text("ab:cda", dry_multiplier=50, dry_allowed_length=3) == "bcd"


def test_min_tokens_defers_every_stop(client):
    assert len(complete(client, "1", min_tokens=5, max_tokens=5)["token_ids"]) == 5
    assert complete(client, "a", min_tokens=3, stop="c")["text"] == "bcdab"


def test_prompt_logprobs(client):
    for op, body in [("completion", {"prompt": "abc? " * 9}), ("chat", chat("abc? " * 9))] * 2:
        reply = both_ways(client, op, {**body, "prompt_logprobs": 2, "max_tokens": 1, "n": 2})
        choice = reply["choices"][1]
        first, *rest = (reply if op == "chat" else choice)["prompt_logprobs"]
        assert first is choice["logprobs"] is None
        prompt = choice["prompt_token_ids"]
        for before, token, scores in zip(prompt[:-1], prompt[1:], rest, strict=True):
            best = list(np.argsort(-LOGPROBS[before, :COUNT])[:2])
            assert {int(id) for id in scores} == {token, *best}
            for id, score in scores.items():
                assert score["logprob"] == pytest.approx(LOGPROBS[before, int(id)], abs=1e-4)
                likelier = LOGPROBS[before] > LOGPROBS[before, int(id)]
                assert score["rank"] == 1 + sum(likelier[:COUNT] if int(id) in best else likelier)


def test_best_of_keeps_the_likeliest(client):
    body = {"prompt": "?", "seed": 3, "max_tokens": 4, "logprobs": 0}
    every = client.call("completion", {**body, "n": 6})["choices"]
    every.sort(key=lambda choice: -np.mean(choice["logprobs"]["token_logprobs"]))
    best = client.call("completion", {**body, "n": 2, "best_of": 6})["choices"]
    assert best == [{**choice, "index": index} for index, choice in enumerate(every[:2])]


def test_truncation(client):
    def kept(prompt, **fields):
        return complete(client, prompt, max_tokens=1, **fields)["prompt_token_ids"]

    assert kept("wxyz", truncate_prompt_tokens=3) == ids("<s>", "y", "z")
    assert kept("wxyz", truncate_prompt_tokens=3, truncation_side="right") == ids("<s>", "w", "x")
    assert len(kept("w" * 3000, truncate_prompt_tokens=-1)) == 1023


def test_a_chat_echoes_the_message_that_it_continues(client):
    messages = [{"role": "user", "content": "?"}, {"role": "assistant", "content": "So 1"}]
    body = {"messages": messages, "continue_final_message": True, "add_generation_prompt": False}
    reply = both_ways(client, "chat", {**body, "echo": True, "request_id": "mine"})
    assert (reply["id"], reply["choices"][0]["message"]["content"]) == ("chatcmpl-mine", "So 1p")


def test_defaults_and_the_options_that_change_them(model, tmp_path):
    ours = shutil.copytree(model, tmp_path / "model")
    (ours / "generation_config.json").write_text('{"top_k": 2, "max_new_tokens": 5}')
    (tmp_path / "generation_config.json").write_text('{"top_k": 3, "do_sample": true}')
    override = ["--override-generation-config", '{"top_a": 1.7, "max_new_tokens": 7}']
    for options, kept, lengths in [
        ([], "AB", [5, 9]),
        (["--generation-config", "vllm", *override], "A", [7, 7]),
        (["--generation-config", tmp_path], "ABC", [25, 9]),
    ]:
        with Server(ours, "--max-model-len", 32, "--threads", 1, *options) as server:
            client = server.client()
            assert first_tokens(client, **SHAPED) == set(ids(*kept))
            assert first_tokens(client, **SHAPED, top_k=-1, top_a=0) == set(FIVE)
            replies = [client.call("chat", chat("a", max_tokens=most)) for most in (None, 9)]
            assert [reply["usage"]["completion_tokens"] for reply in replies] == lengths


@pytest.mark.parametrize(
    ("option", "value", "words"),
    [
        ("--generation-config", "absent", "auto, vllm, or a folder"),
        ("--override-generation-config", "{'a': 1}", "not a JSON object"),
        ("--override-generation-config", '{"temprature": 1}', "did you mean temperature"),
        ("--default-chat-template-kwargs", "[]", "not a JSON object"),
    ],
)
def test_bad_defaults_are_refused(model, option, value, words):
    assert (
        words in run("generate", "--model", model, "--prompt", "a", option, value, expect=2).stderr
    )


def test_a_dry_run_compiles_formats(model, tmp_path):
    lines = [json.dumps({"prompt": "a", "guided_regex": pattern}) for pattern in "a("]
    (tmp_path / "in").write_text("\n".join(lines))
    files = ["-i", tmp_path / "in", "-o", tmp_path / "out"]
    result = run("batch", "--model", model, *files, "--dry-run", "--json", expect=2)
    (error,) = json.loads(result.stdout)["errors"]
    assert (error["line"], "guided_regex" in error["message"]) == (2, True)


@pytest.fixture(scope="module")
def other_server(model):
    options = [
        "--api-key",
        "A",
        "--api-key",
        "B",
        "--max-num-seqs",
        1,
        "--max-queued-sequences",
        500,
    ]
    options += ["--default-chat-template-kwargs", '{"preface": "X"}', "--ignore-unknown-fields"]
    options += ["--enable-force-include-usage", "--return-tokens-as-token-ids"]
    options += ["--structured-outputs-config", '{"disable_any_whitespace": true}']
    options += ["--no-enable-auto-tool-choice", "--tool-call-parser", "hermes"]
    with Server(model, *options, "--threads", 1) as server:
        yield server


def test_options_for_requests(other_server):
    client = other_server.client(key="A")
    for fields, start in ({}, "X"), ({"chat_template_kwargs": {"preface": "Y"}}, "Y"):
        assert client.call("tokenize", chat("a", **fields))["tokens"][1:2] == ids(start)
    for _ in range(2):
        *chunks, last = client.stream("completion", {"prompt": "1", "logprobs": 0, "rep_pen": 2})
    assert other_server.stderr.count('"rep_pen"') == 1
    assert chunks[0]["choices"][0]["logprobs"]["tokens"] == [f"token_id:{ids('p')[0]}"]
    assert (last["choices"], last["usage"]["completion_tokens"]) == ([], 2)
    spaces = dict.fromkeys(TOKENIZER.encode(" ").ids, 50)
    assert " " not in samples(client, 1, guided_json=SCHEMA, logit_bias=spaces)[0]
    error = client.refusal("chat", chat("a", tools=[{"function": {"name": "f"}}]))
    assert "--enable-auto-tool-choice" in error["message"]


def test_a_second_key_gets_the_next_free_slot(other_server):
    endless = {"prompt": "a", "temperature": 0, "max_tokens": 16000}
    with other_server.client(key="A") as busy, other_server.client(key="B") as late:
        running, *_ = [busy.send("completion", endless) for _ in range(500)]
        wait_until(lambda: late.call("status")["waiting"] == 499, "the queue to fill")
        assert busy.refusal("completion", endless)["code"] == "queue_full"
        mine = late.send("completion", {"prompt": "1"})
        wait_until(lambda: late.call("status")["waiting"] == 500, "the second key's request")
        busy.send("cancel", id=running)
        assert late.result(mine)["choices"][0]["text"] == "p"
        assert late.call("status")["requests_open"] == 499
