"""`lockstep tokenize`, and chat templates against transformers' apply_chat_template."""

import copy
import json
import os
import shutil
from pathlib import Path

import pytest

from support.conversations import BODIES, CALLS, TOOLS, message
from support.program import run
from support.templates import MESSAGES, prompt, tokenize

FIELDS = {"messages", "tools", "documents", "reasoning_effort"}
FIELDS |= {"add_generation_prompt", "continue_final_message"}


def load(folder):
    from transformers import PreTrainedTokenizerFast

    return PreTrainedTokenizerFast.from_pretrained(folder)


def expected_prompt(tokenizer, body, **options):
    """None where transformers raises."""
    options = {"add_generation_prompt": True, "tokenize": False, **body, **options}
    try:
        return tokenizer.apply_chat_template(options.pop("messages"), **options)
    except Exception:
        return None


def as_openai(body):
    """With arguments as JSON strings, and the template's own variables in their field."""
    request = {name: copy.deepcopy(body[name]) for name in body if name in FIELDS}
    request["chat_template_kwargs"] = {name: body[name] for name in body if name not in FIELDS}
    for turn in request["messages"]:
        for call in turn.get("tool_calls", []):
            call["function"]["arguments"] = json.dumps(call["function"]["arguments"])
    return request


@pytest.fixture
def folder(tmp_path):
    """A tokenizer of a few tokens, with no template."""
    from tokenizers import Tokenizer, models

    vocabulary = {text: index for index, text in enumerate(["<s>", "</s>", "<img>", "a"])}
    Tokenizer(models.BPE(vocabulary, [])).save(str(tmp_path / "tokenizer.json"))
    configure(tmp_path)
    return tmp_path


def configure(folder, **fields):
    config = {"bos_token": "<s>", "eos_token": "</s>", "model_max_length": 10**30, **fields}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


def compare_templates(paths, folder, bodies):
    """Returns how many prompts were rendered."""
    tokenizer = load(folder)
    differences, rendered = [], 0
    for path in paths:
        for name, body in bodies.items():
            source = path.read_text()
            ours = prompt("--model", folder, "--chat-template", path, body=as_openai(body))
            theirs = expected_prompt(tokenizer, body, chat_template=source)
            if theirs is None and name == "null content":
                filled = [{**turn, "content": turn["content"] or ""} for turn in body["messages"]]
                theirs = expected_prompt(tokenizer, body, chat_template=source, messages=filled)
            if ours != theirs and "strftime_now" in source:  # The clock moved between the two.
                ours = prompt("--model", folder, "--chat-template", path, body=as_openai(body))
            rendered += ours is not None
            if ours != theirs:
                differences.append((path.name, name, theirs, ours))
    assert differences == []
    return rendered


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.no_sanitizer] * (name != "one call"))
        for name in BODIES
    ],
)
def test_real_templates(data, folder, name):
    paths = sorted((data / "chat-templates").glob("*.jinja"))
    assert compare_templates(paths, folder, {name: BODIES[name]}) > len(paths) / 2


@pytest.mark.campaign
def test_more_templates(folder):
    more = os.environ.get("LOCKSTEP_TEST_TEMPLATES") or pytest.skip("no LOCKSTEP_TEST_TEMPLATES")
    assert compare_templates(sorted(Path(more).rglob("*.jinja")), folder, BODIES) > 0


def test_ids_have_one_bos(data):
    model = data / "tokenizers" / "llama-2"
    template = data / "chat-templates" / "Llama-2-chat.jinja"
    tokenizer, body = load(model), BODIES["turns"]
    done = tokenize(model, "--chat", "--chat-template", template, input=as_openai(body))
    ids = json.loads(done.stdout)
    options = {"chat_template": template.read_text(), "tokenize": True, "return_dict": False}
    assert ids == expected_prompt(tokenizer, body, **options)
    assert ids[0] == tokenizer.bos_token_id != ids[1]


@pytest.mark.parametrize("text", ["", "Grüße, </s> 世界\0\r\n"])
def test_plain_text_gets_special_tokens(data, text):
    model = data / "tokenizers" / "llama-2"
    done = tokenize("--tokenizer", model, input=text.encode())
    assert json.loads(done.stdout) == load(model).encode(text)


NAMED = [{"name": name, "template": f"list {name}"} for name in ("default", "tool_use", "rag")]
ADDITIONAL = "additional_chat_templates/tool_use.jinja"


@pytest.mark.parametrize(
    ("field", "files"),
    [
        (None, []),
        ("config", []),
        (NAMED, []),
        (NAMED[1:], []),
        ({"default": "object"}, []),
        (NAMED, ["chat_template.jinja"]),
        ("config", ["chat_template.jinja", ADDITIONAL]),
        ("config", [ADDITIONAL]),
    ],
)
def test_precedence(folder, field, files):
    configure(folder, chat_template=field)
    for name in files:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(f"file {name}\n")
    tokenizer = load(folder)
    for tools in (None, [], TOOLS):
        body = {"messages": MESSAGES, "tools": tools}
        assert prompt("--model", folder, body=body) == expected_prompt(tokenizer, body)


def test_chat_template_json_comes_last(folder):
    (folder / "chat_template.json").write_text('{"chat_template": "processor"}')
    assert prompt("--model", folder, body={"messages": MESSAGES}) == "processor"
    configure(folder, chat_template="config")
    assert prompt("--model", folder, body={"messages": MESSAGES}) == "config"


def test_the_option_wins_in_each_form(folder):
    configure(folder, chat_template=NAMED)
    (folder / "mine.jinja").write_bytes(b"\xef\xbb\xbfmine\r\n")
    (folder / "mine.json").write_text('{"chat_template": "json"}')
    choices = {folder / "mine.jinja": "mine", folder / "mine.json": "json", "rag": "list rag"}
    for choice, expected in {**choices, "{{ bos_token }}": "<s>"}.items():
        body = {"messages": MESSAGES, "tools": TOOLS}
        assert prompt("--model", folder, "--chat-template", choice, body=body) == expected


def test_special_tokens_are_variables(folder):
    template = "{{ [bos_token, eos_token, pad_token, image_token, tools, documents] }}"
    added = {"__type": "AddedToken", "content": "<s>", "special": True}
    configure(folder, chat_template=template, bos_token=added, pad_token=None, image_token="<img>")
    tokenizer = load(folder)
    for body in ({"messages": MESSAGES}, {"messages": MESSAGES, "eos_token": "mine"}):
        assert (
            prompt("--model", folder, body=as_openai(body))
            == expected_prompt(tokenizer, body)
            is not None
        )


PARTS = [{"type": "text", "text": "a"}, {"type": "text", "text": "b "}]
JOINS = "{{ messages[0].content }}."
LOOPS = "{% for part in messages[0].content %}<{{ part.text }}>{% endfor %}"
CONTINUES = {"continue_final_message": True}
NO_ARGUMENTS = [{"function": {"name": "f", "arguments": ""}}]


@pytest.mark.parametrize(
    ("template", "turn", "fields", "expected"),
    [
        (JOINS, message("user", PARTS), {}, "a\nb ."),
        (LOOPS, message("user", PARTS), {}, "<a><b >"),
        (LOOPS, message("user", ["a", {"type": "input_text", "text": "b"}]), {}, "<a><b>"),
        (JOINS + LOOPS, message("tool", PARTS), {}, "a\nb .<><><><>"),
        (JOINS, message("tool_response", "a"), {}, "a."),
        (JOINS, message("tool", {"a": 1}), {}, "{'a': 1}."),
        (JOINS, message("assistant", PARTS), CONTINUES, "a\nb "),
        (LOOPS, message("assistant", PARTS), CONTINUES, "<a><b "),
        ("{{ messages[0].content|trim }}.", message("assistant", " a\u2003"), CONTINUES, "a"),
        ("{{ '<' + messages[0].content }}", {"role": "assistant"}, {}, "<"),
        ("{{ 'tool_calls' in messages[0] }}", message("assistant", "", tool_calls=[]), {}, "False"),
        ("{{ messages[0].reasoning_content }}", message("assistant", "", reasoning="r"), {}, "r"),
        (
            "{{ messages[0].tool_calls[0].function.arguments }}",
            message("assistant", None, tool_calls=NO_ARGUMENTS),
            {},
            "{}",
        ),
    ],
)
def test_openai_forms(template, turn, fields, expected):
    assert prompt("--chat-template", template, body={"messages": [turn], **fields}) == expected


def calling(arguments):
    call = {**CALLS[0], "function": {"name": "f", "arguments": arguments}}
    return {"messages": [*MESSAGES, message("assistant", "", tool_calls=[call])]}


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"Hello", "not JSON, at line 1"),
        (b"[]", "not a JSON object"),
        ({}, "messages must be a list of one or more"),
        ({"messages": []}, "messages must be a list of one or more"),
        ({"messages": ["Hi"]}, "messages[0] must be"),
        ({"messages": [{"content": "Hi"}]}, "messages[0].role must be a string"),
        ({"messages": [message(" User.", "Hi")]}, 'role is misspelled; write "user"'),
        ({"messages": [message("user", 1)]}, "messages[0].content must be a string"),
        ({"messages": [message("user", [{"type": "image_url"}])]}, "content[0] is not text"),
        ({"messages": [message("assistant", "", tool_calls=[1])]}, "tool_calls[0] must be"),
        (calling('{"a": '), "messages[1].tool_calls[0].function.arguments is not JSON"),
        (calling(f"[{10**20}]"), "needs over 64 bits"),
        ({"messages": MESSAGES, "tools": ["f"]}, "tools must be a list of objects"),
        ({"messages": MESSAGES, "documents": {}}, "documents must be a list of objects"),
        ({"messages": MESSAGES, "add_generation_prompt": 1}, "must be true or false"),
        ({"messages": MESSAGES, "add_generation_prompt": True, **CONTINUES}, "both true"),
        ({"messages": [message("user", None)], **CONTINUES}, "has no text"),
        ({"messages": MESSAGES, **CONTINUES}, "drops or rewrites the final message"),
        ({"messages": MESSAGES, "chat_template_kwargs": []}, "must be an object"),
        ({"messages": MESSAGES, "chat_template": "{{ 2 }}"}, "use --chat-template"),
    ],
)
def test_a_bad_body_is_refused(body, words):
    done = tokenize("--chat", "--text", "--chat-template", "{{ 1 }}", input=body)
    assert (done.returncode, done.stdout) == (2, b"")
    assert words in done.stderr


def test_bad_options_and_templates_are_refused(folder):
    (folder / "empty.jinja").write_text("")
    (folder / "latin.jinja").write_bytes(b"\n\xe9")
    cases = [
        ([], "add --model"),
        ([folder, "--text"], "add --chat"),
        ([folder, "--chat"], "there is no chat template"),
        ([folder, "--chat", "--chat-template", folder / "gone.jinja"], "is not a file"),
        ([folder, "--chat", "--chat-template", folder / "empty.jinja"], "is empty"),
        ([folder, "--chat", "--chat-template", folder / "latin.jinja"], "line 2: the text is not"),
        ([folder, "--chat", "--chat-template", folder / "tokenizer.json"], "has no chat_template"),
    ]
    for arguments, words in cases:
        done = tokenize(*arguments, input={"messages": MESSAGES})
        assert done.returncode == 2 and words in done.stderr, arguments


def test_a_broken_template_leaves_completions_working(stories, tmp_path):
    model = shutil.copytree(stories, tmp_path / "model", copy_function=shutil.copyfile)
    model.chmod(0o755)
    (model / "chat_template.jinja").write_text("\n{% if %}")
    arguments = ["generate", "--model", model, "--prompt", "Once", "--max-tokens", 2]
    done = run(*arguments)
    assert done.stdout.strip() and "chat requests may be refused" in done.stderr
    assert "chat_template.jinja is wrong at line 2" in run(*arguments, "--chat", expect=2).stderr


def test_output_that_cannot_be_written(folder):
    with open("/dev/full", "wb") as full:
        run("tokenize", folder, input="a", stdout=full, expect=74)
