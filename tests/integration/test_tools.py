"""Tool calls and reasoning, under real chat templates, on a model whose answers are dictated."""

import contextlib
import functools
import json
import shutil

import jsonschema
import openai
import pytest

from support import parrot
from support.openapi import check_schema
from support.parrot import dictate
from support.program import Server
from support.replies import both_ways, calls_of, chat

SCHEMA = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "enum": ["Zürich", "Oslo"]},
        "days": {"type": "integer", "minimum": 1, "maximum": 9},
    },
    "required": ["city", "days"],
    "additionalProperties": False,
}
NOTHING = {"type": "object", "properties": {}, "additionalProperties": False}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": "A", "parameters": schema}}
    for name, schema in [("weather", SCHEMA), ("now", NOTHING)]
]
STRICT = [{**tool, "function": {**tool["function"], "strict": True}} for tool in TOOLS]
ARGUMENTS = '{"city": "Zürich", "days": 2}'
UNTHINKING = {"chat_template_kwargs": {"enable_thinking": False}}
WEATHER, NOW = ("weather", ARGUMENTS), ("now", "{}")


def as_object(name, arguments, key="arguments"):
    return f'{{"name": "{name}", "{key}": {arguments}}}'


def as_hermes(*calls):
    return "\n".join(f"<tool_call>\n{as_object(*call)}\n</tool_call>" for call in calls)


def as_llama(*calls):
    return "; ".join(as_object(*call, "parameters") for call in calls)


def as_mistral_list(*calls):
    return f"[TOOL_CALLS] [{', '.join(as_object(*call) for call in calls)}]"


def as_mistral_words(*calls):
    return "".join(f"[TOOL_CALLS]{name}[ARGS]{arguments}" for name, arguments in calls)


def as_xml(*calls):
    text = ""
    for name, arguments in calls:
        members = json.loads(arguments).items()
        inside = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in members)
        text += f"<tool_call>\n<function={name}>\n{inside}</function>\n</tool_call>\n"
    return text


WRITERS = {
    "Qwen-Qwen3-0.6B": as_hermes,
    "meta-llama-Llama-3.1-8B-Instruct": as_llama,
    "mistralai-Mistral-Nemo-Instruct-2407": as_mistral_list,
    "Mistral-Small-3.2-24B-Instruct-2506": as_mistral_words,
    "Qwen3-Coder": as_xml,
}
QWEN, LLAMA, NEMO, SMALL, CODER = WRITERS
OPTIONS = {
    QWEN: ["--enable-auto-tool-choice", "--tool-call-parser=hermes", "--reasoning-parser=qwen3"]
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parrot")
    special = ["<|python_tag|>", "[TOOL_CALLS]", "[ARGS]", "<mark>"]
    added = ["<tool_call>", "</tool_call>", "<think>", "</think>"]
    return parrot.write(folder, parrot.write_byte_tokenizer(folder, special, added))


def write_with_mistrals_tokenizer(folder, data):
    shutil.copy(data / "tokenizers" / "mistral-v3" / "tokenizer.model", folder)
    names = ["<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[TOOL_CALLS]"]
    added = {id: {"content": name, "special": True} for id, name in enumerate(names)}
    return parrot.write(folder, 32768, added_tokens_decoder=added, legacy=False)


@pytest.fixture(scope="module")
def serve(model, data, tmp_path_factory):
    """Gives the one server that has this template."""
    with contextlib.ExitStack() as stack:

        @functools.cache
        def start(template):
            folder = model
            if template == NEMO:
                folder = write_with_mistrals_tokenizer(tmp_path_factory.mktemp("mistral"), data)
            options = ["--chat-template", data / "chat-templates" / f"{template}.jinja"]
            options += ["--threads", 1, "--max-num-seqs", 8, *OPTIONS.get(template, [])]
            return stack.enter_context(Server(folder, *options))

        yield start


@pytest.fixture(scope="module")
def connect(serve):
    return functools.cache(lambda template: serve(template).client())


def answer(client, text, **fields):
    (choice,) = both_ways(client, "chat", dictate(client, text, **fields))["choices"]
    return choice


def outcome(choice):
    calls = [(call["function"]["name"], call["function"]["arguments"]) for call in calls_of(choice)]
    return choice["message"]["content"], calls, choice["finish_reason"]


def named(name):
    return {"type": "function", "function": {"name": name}}


def assert_fit(calls):
    for name, arguments in calls:
        jsonschema.validate(json.loads(arguments), {"weather": SCHEMA, "now": NOTHING}[name])


@pytest.mark.parametrize("template", WRITERS)
def test_the_model_chooses(connect, template):
    client, write = connect(template), WRITERS[template]
    choice = answer(client, write(WEATHER, NOW), tools=TOOLS)
    assert outcome(choice) == (None, [WEATHER, NOW], "tool_calls")
    assert len({call["id"] for call in calls_of(choice)}) == 2
    plain = "No <tool {here}, [é]"
    assert outcome(answer(client, plain + "<mark>" * (template != NEMO), tools=TOOLS)) == (
        plain,
        [],
        "stop",
    )
    first = answer(client, write(NOW, WEATHER), tools=TOOLS, parallel_tool_calls=False)
    assert outcome(first) == (None, [NOW], "tool_calls")
    content, calls, finish = outcome(
        answer(client, write(WEATHER), tools=TOOLS, tool_choice="none")
    )
    assert ("Zürich" in content, calls, finish) == (True, [], "stop")


@pytest.mark.parametrize("template", WRITERS)
def test_a_call_goes_back_into_the_conversation(connect, template):
    client = connect(template)
    message = answer(client, WRITERS[template](WEATHER), tools=TOOLS)["message"]
    result = {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": "Sunny"}
    messages = [{"role": "user", "content": "QUESTION"}, message, result]
    tokens = client.call("tokenize", {"messages": messages, "tools": TOOLS})["tokens"]
    turns = client.call("detokenize", {"tokens": tokens})["prompt"].partition("QUESTION")[2]
    assert turns.index("weather") < turns.index("Zürich") < turns.index("Sunny")
    assert "\\" not in turns


@pytest.mark.parametrize("template", [QWEN, LLAMA, NEMO, SMALL])
def test_calls_that_are_forced(connect, template):
    client, write = connect(template), WRITERS[template]
    calls = [WEATHER] if template == LLAMA else [WEATHER, NOW]
    for fields in {"tools": TOOLS, "tool_choice": "required"}, {"tools": STRICT}:
        assert outcome(answer(client, write(*calls), **fields)) == (None, calls, "tool_calls")
    assert outcome(answer(client, "No <to [TO {", tools=STRICT)) == ("No <to [TO {", [], "stop")

    content, calls, finish = outcome(
        answer(client, "No.", tools=TOOLS, tool_choice=named("weather"), **UNTHINKING)
    )
    assert (content, [name for name, _ in calls], finish) == (None, ["weather"], "stop")
    assert_fit(calls)
    for fields, text in [
        ({"tools": TOOLS, "tool_choice": "required"}, "No."),
        ({"tools": STRICT}, write(("weather", '{"city": "Rome"}'))),
    ]:
        _, calls, finish = outcome(
            answer(client, text, parallel_tool_calls=False, **fields, **UNTHINKING)
        )
        assert (len(calls), finish) == (1, "tool_calls")
        assert_fit(calls)


@pytest.mark.parametrize(
    ("more", "kept"),
    [({}, False), ({"additionalProperties": True}, True), ({"required": ["b"]}, True)],
)
def test_a_forced_call_invents_no_parameter(connect, more, kept):
    function = {"name": "f", "parameters": {"properties": {"a": {"const": 1}}, **more}}
    fields = {"tools": [{"type": "function", "function": function}], "tool_choice": named("f")}
    _, calls, _ = outcome(answer(connect(QWEN), as_hermes(("f", '{"a": 1, "b": 2}')), **fields))
    assert json.loads(calls[0][1]) == ({"a": 1, "b": 2} if kept else {"a": 1})


def test_allowed_tools(connect):
    only = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [named("now")]}}
    fields = {"tools": STRICT, "tool_choice": only, "parallel_tool_calls": False}
    _, calls, _ = outcome(answer(connect(QWEN), as_hermes(WEATHER), **fields))
    assert [name for name, _ in calls] == ["now"]


def test_a_call_cut_by_max_tokens_and_one_without_arguments(connect):
    client, text = connect(QWEN), "Sure.\n" + as_hermes(WEATHER)
    count = len(answer(client, text, tools=TOOLS)["token_ids"])
    seen = set()
    for max_tokens in range(5, count, 3):
        content, calls, finish = outcome(answer(client, text, tools=TOOLS, max_tokens=max_tokens))
        assert finish == "length"
        if calls:
            ((name, arguments),) = calls
            assert (content, name) == ("Sure.", "weather")
            assert ARGUMENTS.startswith(arguments.rstrip("\ufffd"))
        else:
            assert text.startswith(content)
        seen.add(len(calls))
    assert seen == {0, 1}
    bare = answer(client, '<tool_call>\n{"name": "now"}\n</tool_call>', tools=TOOLS)
    assert outcome(bare) == (None, [NOW], "tool_calls")


def test_reasoning(connect):
    client, thought = connect(QWEN), "<think>\nA <tool_call>?\n</think>\n\n"
    reply = both_ways(client, "chat", dictate(client, thought + "Yes."))
    message = reply["choices"][0]["message"]
    assert message["reasoning"] == message["reasoning_content"] == "A <tool_call>?"
    assert message["content"] == "Yes."
    assert reply["usage"]["completion_tokens_details"] == {"reasoning_tokens": 8}

    hidden = answer(client, thought + "Yes.", include_reasoning=False)["message"]
    assert hidden == {"role": "assistant", "content": "Yes.", "refusal": None}
    cut = answer(client, thought, max_tokens=3)
    assert (cut["message"]["reasoning"], *outcome(cut)) == ("A", None, [], "length")
    assert outcome(answer(client, "<think>a", **UNTHINKING)) == ("<think>a", [], "stop")

    for fields, text, expected in [
        ({"tools": TOOLS}, as_hermes(NOW), (None, [NOW], "tool_calls")),
        ({"tools": TOOLS, "tool_choice": "required"}, as_hermes(NOW), (None, [NOW], "tool_calls")),
        ({"guided_choice": ["yes"]}, "No.", ("yes", [], "stop")),
    ]:
        choice = answer(client, thought + text, **fields)
        assert (choice["message"]["reasoning"], outcome(choice)) == ("A <tool_call>?", expected)


def test_a_format_leaves_room_for_calls(connect):
    client, fields = connect(QWEN), {"tools": TOOLS, "response_format": {"type": "json_object"}}
    assert outcome(answer(client, as_hermes(NOW), **fields)) == (None, [NOW], "tool_calls")
    quoting = '{"a": "<tool_call>{}"}'
    assert outcome(answer(client, quoting, **fields)) == (quoting, [], "stop")


def test_replies_fit_openais_schemas(connect, data):
    client = connect(QWEN)
    text = "<think>a</think>B" + as_hermes(NOW, NOW)
    body = dictate(client, text, tools=TOOLS, temperature=0, logprobs=True)
    reply = client.call("chat", body)
    assert outcome(reply["choices"][0]) == ("B", [NOW, NOW], "tool_calls")
    check_schema(data, "CreateChatCompletionResponse", reply)
    for chunk in client.stream("chat", {**body, "stream_options": {"include_usage": True}}):
        check_schema(data, "CreateChatCompletionStreamResponse", chunk)


def test_the_openai_package_gathers_a_stream_of_calls(serve, connect):
    body = dictate(connect(QWEN), "<think>a</think>" + as_hermes(WEATHER, NOW), tools=STRICT)
    server = serve(QWEN)
    name = connect(QWEN).call("status")["model"]
    with (
        openai.OpenAI(base_url=f"{server.url}/v1", api_key="none") as api,
        api.chat.completions.stream(model=name, temperature=0, **body) as stream,
    ):
        message = stream.get_final_completion().choices[0].message
    calls = [(call.function.name, call.function.parsed_arguments) for call in message.tool_calls]
    assert calls == [("weather", json.loads(ARGUMENTS)), ("now", {})]
    assert message.reasoning_content == "a"


def test_bad_tools_are_named(connect):
    listing = {"name": "f", "parameters": {"type": "array"}}
    odd = {"name": "odd", "parameters": {"properties": {"a": {"pattern": "("}}}}
    for fields, param, words in [
        ({"tools": [{"type": "function"}]}, "tools", "tools[0]"),
        ({"tools": TOOLS * 2}, "tools", "two tools are named weather"),
        ({"tools": [*TOOLS, {"function": odd}], "tool_choice": "required"}, "tools", "of odd"),
        ({"tools": [{"function": listing}], "tool_choice": "required"}, "tools", "an object"),
        ({"tools": TOOLS, "tool_choice": named("other")}, "tool_choice", "other"),
        ({"tools": TOOLS, "tool_choice": "any"}, "tool_choice", "required"),
        ({"tools": [], "tool_choice": "required"}, "tool_choice", "no tools"),
    ]:
        error = connect(QWEN).refusal("chat", chat("a", **fields))
        assert (error["param"], words in error["message"]) == (param, True), error


def test_a_template_without_a_style_that_opens_the_thought(model):
    template = "{{ tools | length if tools }}{{ messages[0].content }}<think>\n"
    options = ["--chat-template", template, "--reasoning-parser", "deepseek_r1"]
    with Server(model, *options, "--exclude-tools-when-tool-choice-none") as server:
        client = server.client()
        assert "--tool-call-parser" in client.refusal("chat", chat("a", tools=TOOLS))["message"]
        choice = answer(client, "a</think>No.", tools=TOOLS, tool_choice=named("now"))
        _, calls, _ = outcome(choice)
        assert (choice["message"]["reasoning"], calls[0][0]) == ("a", "now")
        without = client.call("tokenize", chat("a"))
        assert client.call("tokenize", chat("a", tools=TOOLS, tool_choice="none")) == without


@pytest.mark.parametrize("option", ["--tool-call-parser", "--reasoning-parser"])
def test_an_unknown_parser_is_refused(model, option):
    with pytest.raises(AssertionError, match=f"(?s)exit code 2.*{option} granite is not supported"):
        Server(model, option, "granite").close()
