"""The routes of the HTTP gateway, through the clients that users have."""

import concurrent.futures
import contextlib
import json
import random
import subprocess

import pytest
from prometheus_client.parser import text_string_to_metric_families

from support import scripted
from support.openapi import check_schema
from support.program import Server, run, wait_until
from support.scripted import EMOJI, ids
from support.web import Web, await_idle, read_response

KEY, OTHER_KEY, ADMIN_KEY = "sesame", "barley", "root"
NAME = 'team/a "b"\\c'


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(
        scripted.write(tmp_path_factory.mktemp("scripted")),
        *("--served-model-name", NAME, "second", "--threads", 1, "--max-num-seqs", 64),
        *("--api-key", KEY, OTHER_KEY, "--admin-key", ADMIN_KEY, "--root-path", "/behind/"),
        "--enable-request-id-headers",
    ) as server:
        yield server


@pytest.fixture
def client(server):
    with server.client(key=KEY) as client:
        yield client
        await_idle(client)


@pytest.fixture
def web(server, client):
    return Web(server.url, KEY)


def chat(content, **fields):
    return {"messages": [{"role": "user", "content": content}], **fields}


def lasting(body):
    """Without what differs between two runs of a request."""
    usage = {**(body.get("usage") or {}), "prompt_tokens_details": None}
    return {**body, "id": None, "created": None, "usage": usage}


@pytest.mark.no_sanitizer
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_openai_package(server):
    import openai

    api = openai.OpenAI(base_url=f"{server.url}/v1", api_key=KEY, max_retries=0)
    assert [model.id for model in api.models.list()] == [NAME, "second"]
    assert api.models.retrieve(NAME).id == NAME
    reply = api.chat.completions.create(model="second", **chat("U"))
    assert reply.choices[0].message.content == EMOJI + "!"
    with api.chat.completions.stream(model=NAME, **chat("U"), n=2) as stream:
        texts = [choice.message.content for choice in stream.get_final_completion().choices]
    assert texts == [EMOJI + "!"] * 2

    body = {"model": NAME, "prompt": "a" * 40, "max_tokens": 5}
    assert api.completions.create(**body).choices[0].text == "bcdab"
    *chunks, last = api.completions.create(
        **body, stream=True, stream_options={"include_usage": True}
    )
    assert [chunk.choices[0].text for chunk in chunks] == list("bcdab")
    assert (last.usage.prompt_tokens, last.usage.prompt_tokens_details.cached_tokens) == (41, 32)

    with pytest.raises(openai.BadRequestError) as refusal:
        api.completions.create(**body, temperature=-1, stream=True)
    assert refusal.value.param == "temperature"
    with pytest.raises(openai.NotFoundError):
        api.chat.completions.create(model="other", **chat("U"))
    with pytest.raises(openai.NotFoundError):
        api.models.retrieve("other")
    with pytest.raises(openai.AuthenticationError):
        api.with_options(api_key="wrong").models.list()
    with pytest.raises(openai.InternalServerError, match="NaN"):
        api.completions.create(model=NAME, prompt="N")
    stream = api.completions.create(model=NAME, prompt="N", stream=True)
    assert next(stream).choices[0].text == "o"
    with pytest.raises(openai.APIError, match="NaN"):
        list(stream)


def test_curl(web):
    def curl(body, *options):
        command = ["curl", "-sS", "--noproxy", "*", "-H", f"Authorization: Bearer {KEY}", *options]
        command += ["-d", "@-", f"{web.url}/v1/completions"]
        return subprocess.check_output(command, input=json.dumps(body), text=True)

    body = {"prompt": "a", "max_tokens": 3, "user": "x" * 2_000_000}  # Large: Expect: 100-continue.
    assert json.loads(curl(body))["choices"][0]["text"] == "bcd"
    for version in "--http1.0", "--http1.1":
        *chunks, end, nothing = curl({**body, "stream": True}, version).split("\n\n")
        assert [json.loads(chunk[6:])["choices"][0]["text"] for chunk in chunks] == list("bcd")
        assert (end, nothing) == ("data: [DONE]", "")


def test_http_says_what_zeromq_says(web, client):
    generator = random.Random(1)
    letters = [*map(chr, range(0x30)), *"\\\x7f\x85é\u2028\u2029\u2027", EMOJI]
    for size in [*range(1, 25), 2500]:  # The last, with its scores, goes to the helper thread.
        text = "".join(generator.choices(letters, k=size))
        body = {"prompt": text, "echo": True, "logprobs": 2, "max_tokens": 4, "seed": -size - 1}
        assert lasting(web.ok("/v1/completions", body)) == lasting(client.call("completion", body))
        if size < 25:
            *events, end = web("/v1/completions", {**body, "stream": True}).events
            assert [*map(lasting, events)] == [*map(lasting, client.stream("completion", body))]
            assert end == "[DONE]"


def test_responses_fit_openais_schemas(web, data):
    completion = {"prompt": "U", "logprobs": 2}
    check_schema(data, "CreateCompletionResponse", web.ok("/v1/completions", completion))
    check_schema(data, "ListModelsResponse", web.ok("/v1/models"))
    check_schema(data, "Model", web.ok("/v1/models/second"))
    for path, body in ("/v1/completions", {}), ("/v1/completions", b"\xff"), ("/nowhere", None):
        check_schema(data, "ErrorResponse", web(path, body).json)
    for body in chat("U"), chat("U", logprobs=True, top_logprobs=2, n=2):
        check_schema(data, "CreateChatCompletionResponse", web.ok("/v1/chat/completions", body))
        body |= {"stream": True, "stream_options": {"include_usage": True}}
        for chunk in web("/v1/chat/completions", body).events[:-1]:
            check_schema(data, "CreateChatCompletionStreamResponse", chunk)


def test_tokens_as_vllm_and_aphrodite_give_them(web):
    tokens = ids("a", "b")
    for path in "/tokenize", "/v1/tokenize":
        reply = web.ok(path, {"model": "second", "prompt": "ab"})
        assert (reply["tokens"], reply["count"]) == (ids("<s>") + tokens, 3)
    assert web.ok("/tokenize", chat("ab"))["tokens"][-2:] == tokens
    for path in "/v1/tokenize", "/v1/token/encode":
        reply = web.ok(path, {"prompt": "ab"})
        assert (reply["ids"], reply["value"]) == (tokens, 2)
    for path in "/detokenize", "/v1/detokenize":
        assert web.ok(path, {"tokens": tokens})["prompt"] == "ab"
    for path in "/v1/detokenize", "/v1/token/decode":
        assert web.ok(path, tokens * 40_000)["value"] == "ab" * 40_000


def test_keys_guard_every_route_but_health(server, web):
    stranger = Web(server.url)
    for path in "/health", "/ping", "/behind/health":
        assert stranger.ok(path) == {"state": "ready"}
    reads = "/v1/models /v1/models/second /metrics /version /api/extra/version /nowhere"
    writes = "/v1/completions /v1/chat/completions /tokenize /v1/lora/load /api/extra/abort"
    wrong = [{}, {"X-API-Key": KEY[:-1]}]
    wrong += [{"Authorization": text} for text in (KEY, "Bearer ", "Bearer é", f"Bearer {KEY} x")]
    for headers in wrong:
        for paths, body in (reads, None), (writes, {"prompt": "a"}):
            for path in paths.split():
                response = stranger(path, body, headers=headers)
                assert response.refusal == (401, "invalid_api_key"), path
                assert response.headers["WWW-Authenticate"] == "Bearer"
    assert stranger("/v1/completions", b" " * 8_000_000).refusal == (401, "invalid_api_key")
    for headers in {"x-api-key": KEY}, {"Authorization": f"bearer {OTHER_KEY}", "x-api-key": "no"}:
        assert stranger.ok("/v1/completions", {"prompt": "1"}, headers=headers)["choices"]
    assert run("--version").stdout.startswith(f"lockstep {web.ok('/version')['version']}\n")


def test_adapter_routes_reach_the_coordinator(server, web):
    admin = server.client(key=ADMIN_KEY)
    both, name = {"lora_name": "x", "lora_path": "/none"}, {"lora_name": "x"}
    for op, ours, path, body, method in [
        ("load_adapter", both, "/v1/load_lora_adapter", both, "POST"),
        ("unload_adapter", name, "/v1/unload_lora_adapter", name, "POST"),
        ("load_adapter", both, "/v1/lora/load", {"name": "x", "local_path": "/none"}, "POST"),
        ("unload_adapter", name, "/v1/lora/unload?lora_name=x", None, "DELETE"),
    ]:
        response = web(path, body, method)
        assert response.refusal == (403, "admin_key_required")
        response = web(path, body, method, {"x-api-key": ADMIN_KEY})
        assert response.json["error"] == admin.refusal(op, ours)
        assert response.refusal == (400, "unsupported_operation")


def test_paths_methods_and_headers(web):
    assert web("/v1/embeddings", {}).refusal == (404, "unknown_url")
    assert web("/%ff%0d%0a").refusal == (404, "unknown_url")
    response = web("/v1/completions")
    assert (response.refusal, response.headers["Allow"]) == ((405, "method_not_allowed"), "POST")
    assert web.ok("/behind/v1/models/") == web.ok("/v1/models?x=1")
    response = web("/health", method="HEAD", headers={"X-Request-Id": "mine"})
    assert (response.status, response.content) == (200, b"")
    assert response.headers["X-Request-Id"] == "mine"
    assert len({web("/health").headers["X-Request-Id"] for _ in range(3)}) == 3


def test_any_page_may_call_by_default(server, web):
    page = {"Origin": "https://page.example"}
    asks = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "x-api-key"}
    response = Web(server.url)("/v1/completions", method="OPTIONS", headers=page | asks)
    assert (response.status, response.headers["Access-Control-Allow-Headers"]) == (200, "x-api-key")
    for body in {"prompt": "1", "stream": True}, {}:
        headers = web("/v1/completions", body, headers=page).headers
        assert headers["Access-Control-Allow-Origin"] == "*"


def test_requests_follow_each_other_on_one_connection(web):
    bodies = [{"prompt": "1", "stream": True}, {"prompt": 5}, {"prompt": "2"}]
    requests = [web.post("/nowhere", {}), *(web.post("/v1/completions", body) for body in bodies)]
    with web.connect() as connection:
        for request, status in zip(requests, [404, 200, 400, 200], strict=True):
            connection.sendall(request)
            assert read_response(connection).status == status
        connection.sendall(b"".join(requests) + web.post("/tokenize", {"prompt": "a"}, "1.0"))
        everything = connection.makefile("rb").read()
    statuses = [int(part[:3]) for part in everything.split(b"HTTP/1.1 ")[1:]]
    assert statuses == [404, 200, 400, 200, 200]


def test_many_streams_keep_apart(web):
    def ask(number):
        body = {"prompt": "abcd"[number % 4], "max_tokens": 5 + number, "stream": True}
        return "".join(e["choices"][0]["text"] for e in web("/v1/completions", body).events[:-1])

    with concurrent.futures.ThreadPoolExecutor(60) as pool:
        for number, text in enumerate(pool.map(ask, range(60))):
            assert text == ("abcd" * 20)[number % 4 + 1 :][: 5 + number]


def test_metrics(web, client):
    def scrape():
        response = web("/metrics")
        assert response.headers.get_content_type() == "text/plain"
        found = {}
        for family in text_string_to_metric_families(response.content.decode()):
            for name, labels, value, *_ in family.samples:
                assert not name.startswith("vllm:") or labels["model_name"] == NAME
                detail = labels.get("le") or labels.get("finished_reason") or labels.get("status")
                found[name.removeprefix("vllm:") + (f"/{detail}" if detail else "")] = value
        return found

    before = scrape()
    web.ok("/v1/completions", {"prompt": "xyza", "max_tokens": 10, "n": 2})
    client.call("completion", {"prompt": "a", "stop": "d"})
    web("/nowhere")
    await_idle(client)
    after = scrape()
    expected = {
        "prompt_tokens_total": 5 + 5 + 2,
        "request_success_total/length": 2,
        "request_success_total/stop": 1,
        "time_to_first_token_seconds_count": 3,
        "inter_token_latency_seconds_count": 9 + 9 + 2,
        "time_per_output_token_seconds_bucket/+Inf": 9 + 9 + 2,
        "e2e_request_latency_seconds_bucket/7680.0": 3,
        "request_generation_tokens_sum": 10 + 10 + 3,
        "request_generation_tokens_bucket/5.0": 1,
        "request_generation_tokens_bucket/10.0": 3,
        "request_prompt_tokens_sum": 12,
        "lockstep:http_responses_total/404": 1,
    }
    growth = {name: after[name] - before.get(name, 0) for name in after}
    assert {name: growth[name] for name in expected} == expected
    assert growth["generation_tokens_total"] >= 23  # Steps run ahead of a stop string.
    parts = growth["time_to_first_token_seconds_sum"] + growth["inter_token_latency_seconds_sum"]
    assert 0 < parts == pytest.approx(growth["e2e_request_latency_seconds_sum"])
    assert after["num_requests_running"] == after["kv_cache_usage_perc"] == 0

    connection = web.send("/v1/completions", {"prompt": "a", "max_tokens": 16000, "stream": True})
    connection.getresponse().close()
    during = scrape()
    connection.close()
    await_idle(client)
    assert during["num_requests_running"] == 1 and 0 < during["kv_cache_usage_perc"] < 1
    assert scrape()["request_success_total/abort"] == after["request_success_total/abort"] + 1


def test_choices_finish_once_and_then_comes_the_usage(web):
    body = chat("U", n=3, stream=True, stream_options={"include_usage": True})
    *chunks, last, end = web("/v1/chat/completions", body).events
    choices = [choice for chunk in chunks for choice in chunk["choices"]]
    assert sorted(choice["index"] for choice in choices if choice["finish_reason"]) == [0, 1, 2]
    assert (last["choices"], last["usage"]["completion_tokens"], end) == ([], 3 * 6, "[DONE]")


def test_scores_are_the_models_and_strict_json(web):
    prompts = [ids(*"abcdxy" * 8), ids(*"yxa")]
    body = {"prompt": prompts, "echo": True, "logprobs": 1, "max_tokens": 0, "temperature": 0.1}
    for _ in "cold", "cached":
        for prompt, choice in zip(prompts, web.ok("/v1/completions", body)["choices"], strict=True):
            first, *rest = choice["logprobs"]["token_logprobs"]
            assert first is None
            assert rest == pytest.approx(scripted.LOGPROBS[prompt[:-1], prompt[1:]], abs=1e-4)
    reply = web.ok("/v1/completions", {"prompt": "a", "top_k": 1, "logprobs": 5, "max_tokens": 1})
    (top,) = reply["choices"][0]["logprobs"]["top_logprobs"]
    best = sorted(scripted.LOGPROBS[ids("a")[0]])[-5:]
    assert sorted(top.values()) == pytest.approx(best, abs=1e-4)


def test_a_key_does_not_wait_behind_the_queue_of_another(server, web, client):
    flood = {"prompt": "a", "max_tokens": 16000, "n": 500}
    with contextlib.closing(web.send("/v1/completions", flood)):
        wait_until(lambda: client.call("status")["waiting"] == 500 - 64, "a queue")
        late = Web(server.url, OTHER_KEY).ok("/v1/completions", {"prompt": "1"})
        assert late["choices"][0]["text"] == "p"
        assert client.call("status")["queued_sequences"] == 500
