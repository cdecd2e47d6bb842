"""The tokenizers in GGUF files and in tokenizer.model."""

import io
import json
import random
import shutil
from pathlib import Path

import gguf
import pytest
import sentencepiece
from tokenizers import Tokenizer

from support.program import run
from support.tokenizer import WORDS, ask, assert_same_ids, compare, random_texts


@pytest.mark.parametrize("name", ["deepseek-coder", "gpt-2", "llama-spm", "phi-3", "starcoder"])
def test_published_ids(data, name):
    """llama.cpp publishes these vocabularies with the ids that the original tokenizers give."""
    path = f"{data}/tokenizers/gguf/ggml-vocab-{name}.gguf"
    texts = Path(f"{path}.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    wanted = [list(map(int, line.split())) for line in Path(f"{path}.out").read_text().splitlines()]
    _, answers = ask(path, [{"encode": text} for text in texts])
    assert [answer["ids"] for answer in answers] == wanted
    _, answers = ask(path, [{"decode": ids} for ids in wanted])
    if name != "deepseek-coder":  # Its added tokens, such as "ö", decode to single bytes.
        assert [answer["whole"] for answer in answers] == texts


def test_gguf_is_the_tokenizer_that_it_was_made_from(data):
    reference = Tokenizer.from_file(f"{data}/tokenizers/llama-2/tokenizer.json")
    texts = random_texts(random.Random(0), 300)
    assert_same_ids(data / "tokenizers" / "gguf" / "ggml-vocab-llama-spm.gguf", reference, texts)


def test_phi_3_chat(data):
    """Its markers swallow the line breaks after them, and its padding is no token."""
    path = data / "tokenizers" / "gguf" / "ggml-vocab-phi-3.gguf"
    body = json.dumps({"messages": [{"role": "user", "content": "Hello"}]})
    ids = json.loads(run("tokenize", "--chat", "--model", path, input=body).stdout)
    assert ids == [1, 32010, 15043, 32007, 32001]
    assert ask(path)[0]["count"] == 32011


def write_vocabulary(path, tokens=("a", "b", "ab"), templates=None, **keys):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_token_list(tokens)
    for key, value in {"model": "gpt2", "pre": "gpt-2", "merges": ["a b"], **keys}.items():
        if value is not None:
            writer.add_key_value(f"tokenizer.ggml.{key}", value, gguf.GGUFValueType.get_type(value))
    if templates:
        writer.add_chat_template(templates)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


def test_smollm_as_gguf(data, tmp_path):
    path = data / "tokenizers" / "SmolLM2-135M-Instruct" / "tokenizer.json"
    source, reference = json.loads(path.read_text()), Tokenizer.from_file(str(path))
    tokens = [reference.id_to_token(id) for id in range(reference.get_vocab_size())]
    kinds = [3 if id < len(source["added_tokens"]) else 1 for id in range(len(tokens))]
    merges = [it if isinstance(it, str) else " ".join(it) for it in source["model"]["merges"]]
    keys = {"pre": "smollm", "merges": merges, "token_type": kinds}
    compare(write_vocabulary(tmp_path / "x.gguf", tokens, **keys), reference, 300)


@pytest.mark.parametrize(
    ("pre", "words"),
    [
        ("llama-bpe", ["123", "4", "ĠHiThere", "'S"]),
        ("dbrx", ["123", "4", "ĠHiThere", "'S"]),
        ("qwen2", ["1", "2", "3", "4", "ĠHiThere", "'S"]),
        ("tekken", ["1", "2", "3", "4", "ĠHi", "There", "'S"]),
        ("gpt-4o", ["123", "4", "ĠHi", "There'S"]),
        ("command-r", ["1", "2", "3", "4", "ĠHiThere", "'", "S"]),
    ],
)
def test_pre_names_the_splits(tmp_path, pre, words):
    """Every part of the text is a token, so each word comes out whole."""
    text = "1234ĠHiThere'S"
    parts = {text[a:b] for b in range(len(text) + 1) for a in range(b)}
    tokens = sorted(parts, key=lambda part: (len(part), part))
    merges = [f"{it[:cut]} {it[cut:]}" for it in tokens for cut in range(1, len(it))]
    path = write_vocabulary(tmp_path / "x.gguf", tokens, pre=pre, merges=merges)
    _, (answer,) = ask(path, [{"encode": text.replace("Ġ", " ")}])
    assert [tokens[id] for id in answer["ids"]] == words


def test_named_templates(tmp_path):
    templates = [
        {"name": name, "template": f"{name} {{{{ eos_token }}}}"} for name in ("default", "rag")
    ]
    path = write_vocabulary(tmp_path / "x.gguf", templates=templates, eos_token_id=1)
    body = json.dumps({"messages": [{"role": "user", "content": "a"}]})
    for options, text in ([], "default b"), (["--chat-template", "rag"], "rag b"):
        done = run("tokenize", "--chat", "--text", "--model", path, *options, input=body)
        assert done.stdout == text


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"pre": "jais"}, '"jais" is not supported; name the original model'),
        ({"pre": None}, "does not say how text is split"),
        ({"model": "t5"}, '"t5" is not supported'),
        ({"merges": None}, "tokenizer.ggml.merges"),
        ({"merges": ["ab"]}, "merge 0"),
        ({"token_type": [1]}, "lack a score or a type"),
        ({"tokens": [b"a", b"\xff"]}, "token 1 is not UTF-8"),
        ({"add_bos_token": "yes"}, "true or false"),
    ],
)
def test_gguf_refusal(tmp_path, keys, words):
    assert words in ask(write_vocabulary(tmp_path / "x.gguf", **keys))[0]["error"]


def train(folder, **changes):
    settings = {"model_type": "bpe", "normalization_rule_name": "identity", "minloglevel": 2}
    settings |= {"vocab_size": 450, "hard_vocab_limit": False, "remove_extra_whitespaces": False}
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(WORDS.replace("▁", "").splitlines()),
        model_writer=model,
        **settings | changes,
    )
    (folder / "tokenizer.model").write_bytes(model.getvalue())


def assert_same_as_sentencepiece(folder, extra=()):
    reference = sentencepiece.SentencePieceProcessor(str(folder / "tokenizer.model"))
    texts = random_texts(random.Random(1), 500, extra)
    wanted = reference.encode(texts, add_bos=True, num_threads=1)
    loaded, answers = ask(folder, [{"encode": text, "add_special": True} for text in texts])
    assert loaded["count"] == len(reference)
    assert loaded["named"]["eos_token"][1] == reference.eos_id()
    for text, answer, ids in zip(texts, answers, wanted, strict=True):
        assert answer["ids"] == ids, ascii(text)
    known = [ids for ids in wanted if reference.unk_id() not in ids]
    _, answers = ask(folder, [{"decode": ids, "skip_special": True} for ids in known])
    assert [answer["whole"] for answer in answers] == reference.decode(known, num_threads=1)


@pytest.mark.parametrize("name", ["llama-2", "mistral-v1", "mistral-v3"])
def test_tokenizer_model_alone(data, tmp_path, name):
    shutil.copy(data / "tokenizers" / name / "tokenizer.model", tmp_path)
    assert_same_as_sentencepiece(tmp_path, ["[REFERENCE_DOC_1]", " " * 37])


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {
            "byte_fallback": True,
            "add_dummy_prefix": False,
            "bos_piece": "<go>",
            "eos_piece": "<end>",
        },
        {"byte_fallback": True, "user_defined_symbols": ["▁▁", "<b>", "\n\n", "he"]},
    ],
)
def test_trained_tokenizer_model(tmp_path, settings):
    train(tmp_path, **settings)
    assert_same_as_sentencepiece(tmp_path, ["<b>"])


def test_settings_beside_tokenizer_model(data, tmp_path):
    shutil.copy(data / "tokenizers" / "llama-2" / "tokenizer.model", tmp_path)
    (tmp_path / "added_tokens.json").write_text('{"<|b|>": 32001, "<|a|>": 32000}')
    (tmp_path / "special_tokens_map.json").write_text('{"eos_token": "<|a|>"}')
    request = [{"encode": "Hello<|b|>Hello", "add_special": True}]
    assert ask(tmp_path, request)[1][0]["ids"] == [1, 15043, 32001, 15043]
    settings = {"legacy": False, "add_bos_token": False, "add_eos_token": True}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    assert ask(tmp_path, request)[1][0]["ids"] == [15043, 32001, 10994, 32000]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"model_type": "unigram"}, "the unigram model"),
        ({"normalization_rule_name": "nfkc"}, "a normalization rule"),
        ({"remove_extra_whitespaces": True}, "remove_extra_whitespaces"),
        ({"treat_whitespace_as_suffix": True}, "treat_whitespace_as_suffix"),
    ],
)
def test_tokenizer_model_refusal(tmp_path, settings, words):
    train(tmp_path, **settings)
    assert words in ask(tmp_path)[0]["error"]


@pytest.mark.parametrize("content", [b"", b"IQ== 0\nIg== 1\n", b"\n\x0e\n\x05<un"])
def test_damaged_tokenizer_model(tmp_path, content):
    (tmp_path / "tokenizer.model").write_bytes(content)
    assert "not a whole SentencePiece model" in ask(tmp_path)[0]["error"]
