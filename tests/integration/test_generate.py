"""`lockstep generate`: the server's answer, and nothing else, on standard output."""

import os

import pytest

from support.program import Server, run

PROMPT = "Once upon a time"
TEMPLATE = "{% for message in messages %}{{ message.role }}: {{ message.content }} {% endfor %}"


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    path = tmp_path_factory.mktemp("template") / "chat.jinja"
    path.write_text(TEMPLATE)
    return path


@pytest.fixture(scope="module")
def client(stories, template):
    with Server(stories, "--chat-template", template) as server:
        yield server.client()


@pytest.fixture
def generate(stories):
    def generate(*arguments, prompt=PROMPT, **options):
        return run("generate", "--model", stories, "--prompt", prompt, *arguments, **options)

    return generate


@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 0, "stop": "park"},
        {"temperature": 2, "seed": 1, "top_k": 3, "repetition_penalty": 1.5},
        {"temperature": 2, "seed": -2, "top_p": 0.6, "presence_penalty": 1.5},
        {"temperature": 2, "seed": 3, "min_p": 0.2, "frequency_penalty": 1.5},
    ],
    ids=lambda settings: " ".join(settings),
)
def test_options_are_the_fields_of_a_request(generate, client, settings):
    settings = {"max_tokens": 60, **settings}
    expected = client.call("completion", {"prompt": PROMPT, **settings})["choices"][0]["text"]
    arguments = [f"--{name}={value}" for name, value in settings.items()]
    assert generate(*arguments).stdout == expected + "\n"


def test_chat(generate, client, template):
    messages = [{"role": "system", "content": "Be kind"}, {"role": "user", "content": PROMPT}]
    expected = client.call("chat", {"messages": messages, "temperature": 0, "max_tokens": 20})
    chat = ["--chat", "--system", "Be kind", "--chat-template", template]
    result = generate(*chat, "--temperature", 0, "--max-tokens", 20)
    assert result.stdout == expected["choices"][0]["message"]["content"] + "\n"
    assert f"{expected['usage']['prompt_tokens']} prompt and 20 output tokens" in result.stderr


def test_answer_may_fill_the_context(generate):
    log = generate("--ignore-eos", "--max-model-len", 64).stderr
    assert "5 prompt and 59 output tokens" in log and "the context is full" in log


@pytest.mark.parametrize(
    ("arguments", "prompt", "words"),
    [
        (["--system", "Be kind"], PROMPT, "add --chat"),
        (["--chat-template", "chat.jinja"], PROMPT, "add --chat"),
        ([], "caf\udce9", "--prompt is not valid UTF-8"),
        (["--chat"], PROMPT, "template"),
        (["--max-model-len", 32], PROMPT * 20, "32"),
    ],
)
def test_bad_request_prints_no_answer(generate, arguments, prompt, words):
    result = generate(*arguments, prompt=prompt, expect=2)
    assert result.stdout == "" and words in result.stderr


def test_unwritable_output(generate):
    with open("/dev/full", "w") as full:
        assert "No space left" in generate("--max-tokens", 5, stdout=full, expect=74).stderr
    reader, writer = os.pipe()
    os.close(reader)
    assert "Broken pipe" in generate("--max-tokens", 5, stdout=writer, expect=74).stderr
    os.close(writer)
