"""KoboldAI's routes."""

import pytest

from support import scripted
from support.program import Server, wait_until
from support.web import Web, finish

KEY, OTHER_KEY, NAME = "sesame", "barley", "team/model"
GENERATE, STREAM = "/api/v1/generate", "/api/extra/generate/stream"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(
        scripted.write(tmp_path_factory.mktemp("scripted")),
        *("--served-model-name", NAME, "--threads", 1, "--max-num-seqs", 4),
        *("--api-key", KEY, OTHER_KEY, "--max-length", 7),
    ) as server:
        yield server


@pytest.fixture
def web(server):
    return Web(server.url, KEY)


def texts(web, **body):
    return [result["text"] for result in web.ok(GENERATE, body)["results"]]


def test_it_describes_the_server(web):
    for path, expected in {
        "/api/v1/model": {"result": f"lockstep/{NAME}"},
        "/api/latest/info/version": {"result": "1.2.4"},
        "/api/extra/version": {"result": "KoboldCpp", "version": "1.63"},
        "/api/v1/config/max_length": {"value": 7},
        "/api/v1/config/max_context_length": {"value": scripted.CONTEXT},
        "/api/extra/true_max_context_length": {"value": scripted.CONTEXT},
        "/api/v1/config/soft_prompts_list": {"values": []},
        "/api/v1/config/soft_prompt": {"value": ""},
        "/api/extra/preloadstory": {},
    }.items():
        assert web.ok(path) == expected
    assert web.ok("/api/v1/config/soft_prompt", {"value": ""}, "PUT") == {}
    assert web("/api/v1/config/soft_prompt", {"value": "x"}, "PUT").status == 400
    assert web.ok("/api/extra/tokencount", {"prompt": "ab"})["value"] == 3


@pytest.mark.parametrize("path", [GENERATE, STREAM])
def test_it_checks_and_aborts(server, web, path):
    def so_far(web):
        return web.ok("/api/extra/generate/check", mine)["results"][0]["text"]

    mine, other = {"genkey": "KCPP1"}, Web(server.url, OTHER_KEY)
    connection = web.send(path, {"prompt": "a", "max_length": 16000, "temperature": 0, **mine})
    start = wait_until(lambda: so_far(web), "a token")
    assert so_far(other) == ""
    assert (
        other.ok("/api/extra/abort", mine) == web.ok("/api/extra/abort", {}) == {"success": False}
    )
    assert web.ok("/api/extra/abort", mine) == {"success": True}
    response = finish(connection.getresponse())
    connection.close()
    if "stream" in path:
        text = "".join(event["token"] for event in response.events)
    else:
        text = response.json["results"][0]["text"]
    assert len(start) <= len(text) < 16000 and text == ("bcda" * 4000)[: len(text)]
    assert so_far(web) == ""


def test_it_generates(web):
    assert texts(web, prompt="a", n=2) == ["bcdabcd"] * 2
    assert texts(web, prompt="S", stop_sequence=["<END>"]) == ["x"]
    assert texts(web, prompt="", memory="a", max_length=2) == ["bc"]
    assert texts(web, prompt="1") == ["p"]
    assert texts(web, prompt="1", bypass_eos=True, use_default_badwordsids=False) == ["pabcda"]
    response = web(STREAM, {"prompt": "U"})
    assert response.content.startswith(b"event: message\ndata: ")
    assert "".join(event["token"] for event in response.events) == scripted.EMOJI + "!"


def test_a_long_story_loses_its_start(server, web):
    with server.client(key=KEY) as client:
        before = client.call("status")["prompt_tokens"]
        assert texts(web, prompt="x" * 20_000 + "a", max_context_length=50, max_length=2) == ["bc"]
        assert client.call("status")["prompt_tokens"] == before + 48


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ({"typical": 0.2, "rep_pen": 3}, {"typical_p": 0.2, "repetition_penalty": 3}),
        ({"eps_cutoff": 100, "tfs": 0, "mirostat_tau": 1}, {"epsilon_cutoff": 100}),
        ({"mirostat": 2, "mirostat_tau": 2}, {"mirostat_mode": 2, "mirostat_tau": 2}),
        ({"dynatemp_range": 9}, {"dynatemp_min": 11, "dynatemp_max": 29}),
        ({"grammar": 'root ::= [x-z]+ "."'}, {"guided_grammar": 'root ::= [x-z]+ "."'}),
    ],
)
def test_samplers_are_those_of_completions(web, theirs, ours):
    def complete(**fields):
        body = {**both, "seed": 5, "max_tokens": 60, "ignore_eos": True, **fields}
        return [web.ok("/v1/completions", body)["choices"][0]["text"]]

    both = {"prompt": "x", "logit_bias": {scripted.ids("<nan>")[0]: -100}}
    both["temperature"] = 20 if "dynatemp_range" in theirs else 1
    got = texts(web, **both, **theirs, sampler_seed=5, max_length=60, use_default_badwordsids=True)
    assert got == complete(**ours) != complete()


def test_settings_without_a_counterpart_are_named(server, web):
    body = {"prompt": "1", "rep_pen_slope": 0.7, "sampler_order": [6, 0], "frmtrmblln": False}
    for _ in range(2):
        assert web(GENERATE, body).headers["Lockstep-Ignored"] == "rep_pen_slope, sampler_order"
    assert server.stderr.count("has set rep_pen_slope") == 1


def test_bad_fields_are_named(web):
    for path, fields, name in [
        (GENERATE, {"prompt": None}, "prompt"),
        (GENERATE, {"max_length": 0}, "max_length"),
        (GENERATE, {"max_length": 9, "max_context_length": 8}, "max_length"),
        (GENERATE, {"rep_pen": -1}, "rep_pen"),
        (STREAM, {"mirostat": 1}, "mirostat"),
        (STREAM, {"top_p": 7}, "top_p"),
        (STREAM, {"n": 2}, "n"),
    ]:
        response = web(path, {"prompt": "a", **fields})
        assert (response.status, response.json["error"]["param"]) == (400, name)
