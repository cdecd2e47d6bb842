"""What completion, chat and the other operations answer, on a model whose tokens are scripted."""

import functools
import json
import random

import numpy as np
import pytest
from tokenizers import Tokenizer

from support import scripted
from support.openapi import check_schema, load_schemas
from support.program import Server
from support.replies import both_ways, chat, complete, join
from support.scripted import EMOJI, LOGPROBS, TOKENIZER, ids

BOS = ids("<s>")[0]
CONTEXT = 1024


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return scripted.write(tmp_path_factory.mktemp("scripted"))


@pytest.fixture(scope="module")
def server(model):
    names = ["--served-model-name", "first", "second"]
    with Server(model, *names, "--max-model-len", CONTEXT, "--threads", 1) as server:
        yield server


@pytest.fixture
def client(server):
    with server.client() as client:
        yield client


def outcome(choice):
    return choice["text"], choice["finish_reason"], choice["stop_reason"]


@pytest.mark.parametrize(
    ("fields", "expected", "tokens"),
    [
        ({"stop": "<END>"}, ("x", "stop", "<END>"), 3),
        ({"stop": ["<END>"], "max_tokens": 3}, ("x", "stop", "<END>"), 3),
        ({"stop": "<END>", "max_tokens": 2}, ("x<EN", "length", None), 2),
        ({"stop": "<END>", "include_stop_str_in_output": True}, ("x<END>", "stop", "<END>"), 3),
        ({"stop": ["yz", "N"]}, ("x<E", "stop", "N"), 2),
        ({"stop": "z!"}, ("x<END>yz", "stop", None), 5),
        ({"stop": "S"}, ("x<END>yz", "stop", None), 5),
        ({"stop_token_ids": ids("EN")}, ("x<", "stop", *ids("EN")), 2),
        (
            {"stop_token_ids": ids("EN"), "include_stop_str_in_output": True},
            ("x<EN", "stop", *ids("EN")),
            2,
        ),
    ],
)
def test_stops(client, fields, expected, tokens):
    choice = complete(client, "S", **fields)
    assert outcome(choice) == expected
    assert len(choice["token_ids"]) == tokens


@pytest.mark.parametrize(("prompt", "text"), [("1", "p"), ("2", "q"), ("3", "r")])
def test_each_end_token_stops_unless_ignored(client, prompt, text):
    assert outcome(complete(client, prompt)) == (text, "stop", None)
    ignoring = complete(client, prompt, ignore_eos=True, max_tokens=5)
    assert outcome(ignoring) == (text + "abc", "length", None)


def test_special_tokens_show_on_request(client):
    assert complete(client, "M")["text"] == "mn"
    assert complete(client, "M", skip_special_tokens=False)["text"] == "m<mark>n"


@pytest.mark.parametrize("max_tokens", range(1, 7))
def test_a_character_split_over_tokens(client, max_tokens):
    choice = complete(client, "U", max_tokens=max_tokens, logprobs=0)
    assert choice["text"] == TOKENIZER.decode(choice["token_ids"])
    assert choice["text"].startswith(EMOJI) == (max_tokens >= 4)
    assert choice["logprobs"]["tokens"][0] == "bytes:\\xf0"


def test_one_bos(client):
    def prompt_ids(op, body):
        reply = both_ways(client, op, {**body, "max_tokens": 1})
        return reply["choices"][0]["prompt_token_ids"]

    assert prompt_ids("completion", {"prompt": "a"}) == ids("<s>", "a")
    assert prompt_ids("completion", {"prompt": "a", "add_special_tokens": False}) == ids("a")
    assert prompt_ids("completion", {"prompt": ""}) == [BOS]
    for given in ids("a"), [BOS, BOS, 0]:
        assert prompt_ids("completion", {"prompt": given}) == given
    for fields in {}, {"add_special_tokens": True}:
        assert prompt_ids("chat", chat("a", **fields)) == TOKENIZER.encode("user=a").ids


def test_max_tokens_defaults(client):
    def sampled(op, body):
        return both_ways(client, op, body)["usage"]["completion_tokens"]

    assert sampled("completion", {"prompt": "a"}) == 16
    assert sampled("chat", chat("a", max_tokens=9, max_completion_tokens=3)) == 3
    nearly_full = "a" * (CONTEXT - 21)
    assert sampled("completion", {"prompt": nearly_full, "max_tokens": None}) == 20
    assert sampled("completion", {"prompt": nearly_full + "a" * 18}) == 2


def test_choices_and_usage(client):
    body = {"prompt": ["1", "hello a"], "n": 3, "max_tokens": 4, "temperature": 0}
    reply = both_ways(client, "completion", body)
    assert [choice["text"] for choice in reply["choices"]] == ["p"] * 3 + ["bcda"] * 3
    usage = reply["usage"]
    assert (usage["prompt_tokens"], usage["completion_tokens"], usage["total_tokens"]) == (
        10,
        18,
        28,
    )

    body |= {"stream": True, "stream_options": {"include_usage": True}}
    *chunks, last, done = (r["body"] for r in client.replies(client.send("completion", body)))
    finished = [c["choices"][0]["index"] for c in chunks if c["choices"][0]["finish_reason"]]
    assert sorted(finished) == list(range(6))
    assert all(chunk["usage"] is None and chunk["id"] == last["id"] for chunk in chunks)
    assert (last["choices"], last["usage"], done) == ([], usage, {"usage": usage})

    options = {"include_usage": True, "continuous_usage_stats": True}
    chunks = client.stream(
        "completion", {"prompt": "a", "max_tokens": 3, "stream_options": options}
    )
    assert [chunk["usage"]["completion_tokens"] for chunk in chunks] == [1, 2, 3, 3]


def test_seeds(client):
    body = {"prompt": "?", "n": 2, "ignore_eos": True, "return_token_ids": True}
    # So hot that no two samples agree by chance, and that they would stray into NaN.
    body |= {"temperature": 100, "max_tokens": 16, "custom_token_bans": ids("<nan>")}
    replies = [client.call("completion", body) for _ in range(4)]
    samples = {tuple(choice["token_ids"]) for reply in replies for choice in reply["choices"]}
    assert len(samples) == 8
    assert max(max(sample) for sample in samples) < TOKENIZER.get_vocab_size()
    again = client.call("completion", {**body, "seed": replies[2]["seed"]})
    assert (again["seed"], again["choices"]) == (replies[2]["seed"], replies[2]["choices"])


@pytest.mark.parametrize(
    "fields", [{"top_k": 1}, {"top_p": 0}, {"top_p": 1e-6}, {"min_p": 1}, {"temperature": 1e-30}]
)
def test_settings_that_leave_one_token(client, fields):
    choice = complete(client, "?", **{"temperature": 5, "max_tokens": 1, **fields})
    assert choice["token_ids"] == [LOGPROBS[ids("?")[0], : TOKENIZER.get_vocab_size()].argmax()]


def test_penalties_reach_the_sampler(client):
    assert complete(client, "ba", max_tokens=1, repetition_penalty=100)["text"] != "b"
    plain = complete(client, "a", max_tokens=90)["text"]
    assert complete(client, "a", max_tokens=90, presence_penalty=2)["text"] == plain
    assert complete(client, "a", max_tokens=90, frequency_penalty=2)["text"] != plain


@pytest.mark.parametrize("settings", [{}, {"temperature": 3, "top_k": 2, "repetition_penalty": 2}])
def test_scoring_prompts_cold_and_cached(client, settings):
    rng = random.Random(len(settings))
    prompts = [[rng.randrange(256) for _ in range(length)] for length in (1, 40, 700)]
    body = {"prompt": prompts, "echo": True, "logprobs": 1, "max_tokens": 0, **settings}
    for _ in range(2):
        reply = both_ways(client, "completion", body)
        for prompt, choice in zip(prompts, reply["choices"], strict=True):
            scores = choice["logprobs"]
            assert choice["text"] == TOKENIZER.decode(prompt)
            assert scores["token_logprobs"][0] is scores["top_logprobs"][0] is None
            expected = LOGPROBS[prompt[:-1], prompt[1:]]
            np.testing.assert_allclose(scores["token_logprobs"][1:], expected, atol=1e-4)
            best = LOGPROBS[prompt[:-1], : TOKENIZER.get_vocab_size()].max(axis=1)
            tops = [max(top.values()) for top in scores["top_logprobs"][1:]]
            np.testing.assert_allclose(tops, best, atol=1e-4)
        client.call("completion", {"prompt": prompts, "max_tokens": 1})  # Leaves them in the cache.


def test_echo_offsets_count_characters(client):
    choice = complete(client, "é S", echo=True, logprobs=0, max_tokens=3)
    assert choice["text"] == "é Sx<END>y"
    scores = choice["logprobs"]
    assert scores["tokens"] == ["<s>", "bytes:\\xc3", "bytes:\\xa9", " ", "S", "x<", "EN", "D>y"]
    assert scores["text_offset"] == [0, 0, 1, 1, 2, 3, 5, 7]
    assert [list(top) for top in scores["top_logprobs"][4:]] == [["S"], ["x<"], ["EN"], ["D>y"]]


def test_logprobs_are_the_models_own_whatever_is_sampled(client):
    row = LOGPROBS[ids("a")[0], : TOKENIZER.get_vocab_size()]
    best = np.argsort(-row)[:5]
    fields = {"top_k": 1, "temperature": 0.5, "max_tokens": 1}

    choice = complete(client, "a", logprobs=5, return_tokens_as_token_ids=True, **fields)
    (top,) = choice["logprobs"]["top_logprobs"]
    assert top == pytest.approx({f"token_id:{id}": row[id] for id in best}, abs=1e-4)

    reply = both_ways(client, "chat", chat("a", logprobs=True, top_logprobs=5, **fields))
    (entry,) = reply["choices"][0]["logprobs"]["content"]
    assert (entry["token"], entry["bytes"]) == ("b", [ord("b")])
    assert [each["logprob"] for each in entry["top_logprobs"]] == pytest.approx(row[best], abs=1e-4)


def test_tools_and_template_arguments_reach_the_prompt(client):
    tool = {"type": "function", "function": {"name": "f", "parameters": {"z": 1, "a": 1.0}}}
    body = chat("1", tools=[tool], tool_choice="none", chat_template_kwargs={"preface": "hi "})
    expected = TOKENIZER.encode(f"[{json.dumps(tool)}]hi user=1").ids
    (choice,) = both_ways(client, "chat", body)["choices"]
    assert choice["prompt_token_ids"] == expected == client.call("tokenize", body)["tokens"]
    assert choice["message"] == {"role": "assistant", "content": "p", "refusal": None}


def test_cache_salt_separates_prefixes(client):
    def cached(**fields):
        usage = client.call("completion", {"prompt": "salted " * 10, **fields})["usage"]
        return usage["prompt_tokens_details"]["cached_tokens"]

    assert [cached(cache_salt="x"), cached(cache_salt="y"), cached()] == [0, 0, 0]
    assert cached(cache_salt="x") == 64


def test_tokenize_and_detokenize(client):
    text = f"a\0b {EMOJI}<mark>"
    encoding = TOKENIZER.encode(text)
    assert client.call("tokenize", {"prompt": text, "return_token_strs": True}) == {
        "count": len(encoding.ids),
        "max_model_len": CONTEXT,
        "tokens": encoding.ids,
        "token_strs": encoding.tokens,
    }
    assert client.call("detokenize", {"tokens": encoding.ids}) == {"prompt": "<s>" + text}


def test_model_names(client):
    assert [each["id"] for each in client.call("models")["data"]] == ["first", "second"]
    assert client.call("completion", {"prompt": "a", "model": "second"})["model"] == "first"
    error = client.refusal("completion", {"prompt": "a", "model": "third"})
    assert (error["type"], error["code"]) == ("not_found_error", "model_not_found")


def test_nan_fails_only_its_request(server, client):
    beside = [client.send("completion", {"prompt": "a", "max_tokens": 200}) for _ in range(3)]
    error = client.refusal("completion", {"prompt": "N", "n": 2})
    assert (error["type"], error["code"]) == ("server_error", "nan_logits")
    assert "logits were NaN" in server.stderr
    assert [client.result(id)["choices"][0]["text"] for id in beside] == ["bcda" * 50] * 3
    assert complete(client, "a", max_tokens=200)["text"] == "bcda" * 50


BAD_FIELDS = [
    (
        "completion",
        "prompt",
        [None, 7, [], [[]], [-1], [scripted.WIDTH], [1.5], ["a", 1], [1, "a"]],
    ),
    ("completion", "prompt", ["a" * CONTEXT, "a" * 3 * CONTEXT, [0] * 3 * CONTEXT]),
    ("completion", "max_tokens", [-1, 1.5, "4", True, CONTEXT, 2**40]),
    ("completion", "temperature", [-0.1, "hot", 1e30]),
    ("completion", "top_p", [-1, 1.1]),
    ("completion", "top_k", [-2]),
    ("completion", "min_p", [2]),
    ("completion", "n", [0, 10**6]),
    ("completion", "seed", [2**64 - 1, "1"]),
    ("completion", "repetition_penalty", [0]),
    ("completion", "presence_penalty", [3]),
    ("completion", "logprobs", [21, True]),
    ("completion", "stop", ["", [""], [1], "a\0b", ["x" * 900] * 10, ["x"] * 2000, {}]),
    ("completion", "stop_token_ids", [[-1], 4]),
    ("completion", "stream", [1]),
    ("completion", "stream_options", [{"include_usage": True}]),
    ("completion", "cache_salt", [""]),
    ("completion", "messages", [[]]),
    ("completion", "temprature", [1, None]),
    ("completion", "logit_bias", [{"a": 1}, {"05": 1}, {scripted.WIDTH: 1}, {5: "1"}, []]),
    ("completion", "best_of", [0]),
    ("completion", "min_tokens", [-1, 17]),
    ("completion", "allowed_token_ids", [[], [-1]]),
    ("completion", "custom_token_bans", [["a"]]),
    ("completion", "bad_words", [[""], [1], ["x" * 1000] * 2 + ["y" * 1000] * 2 + ["z" * 99]]),
    ("completion", "mirostat_mode", [1, 3]),
    ("completion", "dynatemp_min", [1]),
    ("completion", "prompt_logprobs", [21]),
    ("completion", "truncation_side", ["middle"]),
    ("completion", "request_id", ["a\nb"]),
    ("completion", "use_beam_search", [True]),
    ("completion", "sampler_priority", [[1, 0]]),
    ("completion", "guided_regex", ["(", 1]),
    ("completion", "guided_json", ["{", [], {"type": "text"}]),
    ("completion", "guided_choice", [[], [1]]),
    ("completion", "guided_grammar", ["root ::= missing"]),
    ("completion", "structured_outputs", [{"regex": "("}, {"regex": "a", "choice": ["a"]}, "a"]),
    ("chat", "messages", [None, [], "hi", [{"content": "no role"}]]),
    ("chat", "max_tokens", [0]),
    ("chat", "max_completion_tokens", [CONTEXT]),
    ("chat", "top_logprobs", [2]),
    ("chat", "tools", ["none"]),
    ("chat", "tool_choice", ["required"]),
    ("chat", "response_format", [{}, {"type": "xml"}, {"type": "json_schema"}]),
    ("chat", "response_format", [{"type": "json_schema", "json_schema": {"type": "object"}}]),
    ("chat", "chat_template", ["{{ 1 }}"]),
    ("tokenize", "prompt", [[1]]),
    ("detokenize", "tokens", [None, [10**9]]),
    ("status", "verbose", [True]),
]


def test_bad_fields_are_named_and_disturb_no_stream(client):
    good = {"prompt": "a", "max_tokens": 400, "stream": True}
    streams = [client.send("completion", good) for _ in range(10)]
    for op, field, values in BAD_FIELDS:
        base = {"completion": {"prompt": "a"}, "chat": chat("a")}.get(op, {})
        for value in values:
            error = client.refusal(op, {**base, field: value})
            assert (error["type"], error["param"]) == ("invalid_request_error", field), error
    for id in streams:
        (choice,) = join(reply["body"] for reply in client.replies(id)[:-1])
        assert choice["text"] == "bcda" * 100


def properties_of(schema, schemas):
    if "$ref" in schema:
        return properties_of(schemas[schema["$ref"].rpartition("/")[2]], schemas)
    found = dict(schema.get("properties", {}))
    for part in schema.get("allOf", []) + schema.get("anyOf", []):
        found |= properties_of(part, schemas)
    return found


@pytest.mark.parametrize(
    ("op", "name"),
    [("completion", "CreateCompletionRequest"), ("chat", "CreateChatCompletionRequest")],
)
def test_every_field_of_openai_is_known_and_its_default_accepted(client, data, op, name):
    schemas = load_schemas(data)
    base = {"prompt": "1"} if op == "completion" else chat("1")
    fields = properties_of(schemas[name], schemas)
    assert len(fields) > 15
    for defaults in dict.fromkeys(fields), {name: s.get("default") for name, s in fields.items()}:
        assert client.call(op, defaults | base)["usage"]["completion_tokens"] == 2


def test_replies_fit_openais_schemas(client, data):
    check = functools.partial(check_schema, data)
    check("CreateCompletionResponse", client.call("completion", {"prompt": "U", "logprobs": 2}))
    check("ListModelsResponse", client.call("models"))
    check("ErrorResponse", {"error": client.refusal("chat", {})})
    for body in chat("U"), chat("U", logprobs=True, top_logprobs=2, n=2):
        check("CreateChatCompletionResponse", client.call("chat", body))
        for chunk in client.stream("chat", {**body, "stream_options": {"include_usage": True}}):
            check("CreateChatCompletionStreamResponse", chunk)


def test_without_a_tokenizer(model):
    with Server(model, "--skip-tokenizer-init") as server:
        client = server.client()
        choice = complete(client, ids("1"), echo=True, logprobs=0)
        assert (choice["text"], choice["token_ids"]) == ("", ids("p", "</s>"))
        assert choice["logprobs"]["tokens"] == [f"token_id:{id}" for id in ids("1", "p", "</s>")]
        for op, body in [
            ("completion", {"prompt": "a"}),
            ("completion", {"prompt": [1], "stop": "a"}),
            ("chat", chat("a")),
            ("detokenize", {"tokens": [1]}),
        ]:
            assert client.refusal(op, body)["code"] == "no_tokenizer"


def test_a_sentencepiece_model_continues_its_prompt(stories):
    reference = Tokenizer.from_file(str(stories / "tokenizer.json"))
    with Server(stories) as server:
        client = server.client()
        choice = complete(client, "Once upon a", max_tokens=200, echo=True, logprobs=20)
        text, scores = choice["text"], choice["logprobs"]
        assert text == reference.decode(choice["prompt_token_ids"] + choice["token_ids"])
        for token, offset in list(zip(scores["tokens"], scores["text_offset"], strict=True))[2:]:
            assert token == "<s>" or text.startswith(token, offset)
        assert all(len(top) >= 20 for top in scores["top_logprobs"][1:])

        line = complete(client, "Once upon a", max_tokens=200, stop="\n")
        assert "Once upon a" + line["text"] == text[: text.index("\n")]
        assert line["token_ids"][-1] == reference.token_to_id("<0x0A>")
        assert "chat template" in client.refusal("chat", chat("a"))["message"]
