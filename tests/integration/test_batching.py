"""Batching, preemption and the prefix cache never change what a request gets."""

import random
import re

import pytest

from support.program import Server, wait_until

VOCABULARY = 512
CONTEXT = 128
BLOCK = 16


def tight_server(stories, *arguments, blocks=24, **options):
    return Server(
        stories,
        *("--max-model-len", CONTEXT, "--num-gpu-blocks-override", blocks),
        *("--max-num-seqs", 32, "--max-num-batched-tokens", 48, *arguments),
        **options,
    )


def random_ids(rng, count):
    return [rng.randrange(3, VOCABULARY) for _ in range(count)]


def request(prompt, max_tokens, **fields):
    return {
        "prompt": prompt,
        "max_tokens": max_tokens,
        "temperature": 0,
        "ignore_eos": True,
        "return_token_ids": True,
        **fields,
    }


def random_requests(count):
    """Half of them begin with one of three prefixes."""
    rng = random.Random(7)
    prefixes = [random_ids(rng, length) for length in (16, 35, 50)] + [[]] * 3
    return [
        request(
            rng.choice(prefixes) + random_ids(rng, rng.randint(1, 20)),
            rng.randint(1, 20),
            temperature=rng.choice([0, 0.8, 1.2]),
            top_p=rng.choice([1, 0.9]),
            repetition_penalty=rng.choice([1, 1.3]),
            frequency_penalty=rng.choice([0, 0.5]),
            stop_token_ids=rng.choice([[], [426]]),  # A full stop.
            seed=number,
        )
        for number in range(count)
    ]


def tokens(body):
    return [token for choice in body["choices"] for token in choice["token_ids"]]


def cached_tokens(answer):
    return answer["usage"]["prompt_tokens_details"]["cached_tokens"]


def idle_status(client):
    def status_if_idle():
        status = client.call("status")
        return status["running"] + status["waiting"] == 0 and status

    status = wait_until(status_if_idle, "the last sequence")
    assert status["blocks_free"] == status["blocks_total"]
    return status


@pytest.mark.parametrize("ranks", [1, 2])
def test_200_requests_get_the_tokens_that_each_gets_alone(stories, ranks):
    # The first start with a block each and want five, which the pool cannot give them.
    bodies = [request([1, 10 + number], 70, temperature=1, seed=number) for number in range(16)]
    bodies += random_requests(200 - len(bodies))
    with tight_server(stories, ranks=ranks) as server:
        client = server.client()
        alone = [
            tokens(client.call("completion", {**body, "cache_salt": f"alone-{number}"}))
            for number, body in enumerate(bodies)
        ]
        before = idle_status(client)
        assert before["preemptions"] == before["cached_tokens"] == 0

        # One in ten is cancelled as soon as it is sent, and one in ten after its first token.
        streamed, endings = [[] for _ in bodies], {}
        for number, body in enumerate(bodies):
            client.send("completion", {**body, "stream": True}, id=str(number))
            if number % 10 == 3:
                client.send("cancel", id=str(number))
        while len(endings) < len(bodies):
            reply = client.receive()
            number = int(reply["id"])
            assert number not in endings
            if reply["event"] != "chunk":
                endings[number] = reply
                continue
            if number % 10 == 7 and not streamed[number]:
                client.send("cancel", id=reply["id"])
            streamed[number] += tokens(reply["body"])
        after = idle_status(client)

    cancelled = {number for number, reply in endings.items() if reply["event"] == "error"}
    assert cancelled
    for number, expected in enumerate(alone):
        if number in cancelled:
            assert number % 10 in (3, 7)
            assert endings[number]["body"]["error"]["code"] == "cancelled"
            assert streamed[number] == expected[: len(streamed[number])]
        else:
            assert streamed[number] == expected
    assert after["preemptions"] > 0
    assert after["cached_tokens"] > 0
    assert after["steps"] - before["steps"] < before["steps"] / 2


def test_samplers_and_formats_survive_batching_and_preemption_on_two_ranks(stories):
    pattern = r"( [a-z]{1,7}){14}\."  # At most 113 tokens.
    settings = [
        {},
        {"mirostat_mode": 2, "mirostat_tau": 4, "mirostat_eta": 0.5},
        {"dry_multiplier": 2, "xtc_probability": 0.5, "min_p": 0.02, "temperature_last": True},
        {"tfs": 0.95, "typical_p": 0.9, "no_repeat_ngram_size": 4, "logit_bias": {"261": 2}},
        {"nsigma": 1.5, "bad_words": ["Lily"], "min_tokens": 30, "prompt_logprobs": 1},
    ]
    formats = [{}, {"guided_regex": pattern, "max_tokens": 120, "ignore_eos": False}]
    bodies = [
        request([1, 10 + seed, 20], 60, temperature=1.3, seed=seed) | fields | form
        for seed, fields in enumerate(settings * 2)
        for form in formats
    ]
    with tight_server(stories, ranks=2) as server:
        client = server.client()
        alone = [client.call("completion", body)["choices"] for body in bodies]
        before = idle_status(client)["preemptions"]
        ids = [client.send("completion", body | {"cache_salt": "together"}) for body in bodies]
        left = [client.send("completion", body) for body in bodies[1::4]]
        for id in left:
            client.send("cancel", id=id)
        assert [client.result(id)["choices"] for id in ids] == alone
        assert idle_status(client)["preemptions"] > before == 0

        stuck = {"prompt": [1], "guided_choice": ["a"], "allowed_token_ids": [426]}
        assert client.refusal("completion", stuck)["code"] == "no_token_left"
    for (choice,) in alone[1::2]:
        assert choice["finish_reason"] == "stop"
        assert re.fullmatch(pattern, choice["text"])


def test_prefix_cache(stories):
    prompt = random_ids(random.Random(1), 40)
    with tight_server(stories) as server:
        client = server.client()

        def complete(prompt, **fields):
            return client.call("completion", request(prompt, 30, logprobs=2, **fields))

        cold, warm, salted = complete(prompt), complete(prompt), complete(prompt, cache_salt="a")
        assert [cached_tokens(answer) for answer in (cold, warm, salted)] == [0, 32, 0]
        assert cold["choices"] == warm["choices"] == salted["choices"]

        next_turn = prompt + tokens(cold)
        warm, cold = complete(next_turn), complete(next_turn, cache_salt="b")
        assert [cached_tokens(warm), cached_tokens(cold)] == [64, 0]
        assert warm["choices"] == cold["choices"]

        before = idle_status(client)["cached_tokens"]
        complete(prompt, n=3, temperature=1, cache_salt="c")
        assert idle_status(client)["cached_tokens"] - before == 2 * 32


def test_without_caching_or_chunking(stories):
    bodies = random_requests(30)
    answers = []
    for switches in [], ["--no-enable-prefix-caching", "--no-enable-chunked-prefill"]:
        with tight_server(stories, *switches) as server:
            client = server.client()
            ids = [client.send("completion", body) for body in bodies]
            answers.append([tokens(client.result(id)) for id in ids])
            assert (idle_status(client)["cached_tokens"] == 0) == bool(switches)
    assert answers[0] == answers[1]


def test_a_full_pool_then_the_longest_prompt_with_scores(stories):
    rng = random.Random(2)
    scored = request(random_ids(rng, CONTEXT - 1), 1, echo=True, logprobs=1)
    with tight_server(stories, blocks=CONTEXT // BLOCK) as server:
        client = server.client()
        alone = client.call("completion", scored)["choices"]
        fillers = [client.send("completion", request(random_ids(rng, 20), 100)) for _ in range(6)]
        behind = client.call("completion", scored)["choices"]
        assert [len(tokens(client.result(id))) for id in fillers] == [100] * 6
        assert idle_status(client)["preemptions"] > 0

    assert behind == alone
    scores = behind[0]["logprobs"]["token_logprobs"]
    assert len(scores) == CONTEXT
    assert scores[0] is None
    assert all(score <= 0 for score in scores[1:])
