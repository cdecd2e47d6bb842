"""Reading a tokenizer's files: their spellings, their settings, and what is refused."""

import json

import pytest
from tokenizers import Tokenizer

from support.tokenizer import ask, compare

PIECES = ["<unk>", "<s>", "</s>", "a", "b", "é", '"', "\\", "\0", "ab", 'é"', "abab", "<pad>"]
MERGES = [["a", "b"], ["é", '"'], ["ab", "ab"]]
TEXTS = ["abab<s>a </s> b", '<pad>é"<tool> a<x>b <image>', "<unk>\\\0"]


def added(content, id=None, **flags):
    off = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
    return {"content": content, **off, **flags, **({} if id is None else {"id": id})}


def described(model=None, **sections):
    vocab = {piece: id for id, piece in enumerate(PIECES)}
    return {
        "version": "1.0",
        "added_tokens": [added("<s>", 1, special=True), added("</s>", 2, special=True)],
        "decoder": {"type": "Fuse"},
        "model": {"type": "BPE", "unk_token": "<unk>", "vocab": vocab, "merges": MERGES}
        | (model or {}),
        **sections,
    }


def write(folder, name="tokenizer.json", content=None):
    (folder / name).write_text(json.dumps(described() if content is None else content))


def refusal(folder):
    return ask(folder)[0]["error"]


SPELLINGS = {
    "escaped": json.dumps(described()),
    "plain": json.dumps(described(), ensure_ascii=False, separators=(",", ":")),
    "merges first": json.dumps(described(), sort_keys=True, indent="\t").replace("\n", "\r\n"),
    "joined merges": json.dumps(described({"merges": [" ".join(pair) for pair in MERGES]})),
    "untyped model": json.dumps(described()).replace('"type": "BPE", ', ""),
    "empty affixes": json.dumps(
        described({"continuing_subword_prefix": "", "end_of_word_suffix": "", "dropout": 0.0})
    ),
    "wrong added id": json.dumps(described(added_tokens=[added("fox", 99), added("of", 13)])),
    "byte order mark": "\ufeff" + json.dumps(described()),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_spelling(tmp_path, name):
    (tmp_path / "tokenizer.json").write_bytes(SPELLINGS[name].encode())
    reference = Tokenizer.from_str(SPELLINGS[name].removeprefix("\ufeff"))
    _, answers = ask(tmp_path, [{"encode": text} for text in TEXTS])
    assert [answer["ids"] for answer in answers] == [reference.encode(text).ids for text in TEXTS]
    compare(tmp_path, reference, 30)


def split(pattern):
    return described(pre_tokenizer={"type": "Split", "pattern": {"Regex": pattern}})


def decoders(*types):
    fields = {"content": " ", "start": 1, "stop": 0, "replacement": "_"}
    return described(
        decoder={"type": "Sequence", "decoders": [{"type": type, **fields} for type in types]}
    )


REFUSALS = {
    "model Unigram is not supported": described({"type": "Unigram", "vocab": [["a", 0.0]]}),
    "model WordPiece is not supported": described({"type": "WordPiece"}),
    "with dropout": described({"dropout": 0.1}),
    "continuing_subword_prefix": described({"continuing_subword_prefix": "##"}),
    "end_of_word_suffix": described({"end_of_word_suffix": "</w>"}),
    "normalizer Precompiled": described(
        normalizer={"type": "Sequence", "normalizers": [{"type": "NFC"}, {"type": "Precompiled"}]}
    ),
    "pre_tokenizer UnicodeScripts": described(pre_tokenizer={"type": "UnicodeScripts"}),
    "post_processor BertProcessing": described(post_processor={"type": "BertProcessing"}),
    "adds id 99": described(
        post_processor={
            "type": "TemplateProcessing",
            "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}],
            "special_tokens": {"<s>": {"ids": [99]}},
        }
    ),
    "decoder WordPiece": decoders("WordPiece"),
    "Strip is not supported before Fuse": decoders("Strip"),
    "Metaspace is not supported at this place": decoders("Fuse", "Metaspace"),
    'from "[b]]" on': split("[a[b]]"),
    'from "{2}+" on': split("a{2}+"),
    'from "(?m)." on': split("(?m)."),
    'from "\\p{Han}" on': split(r"\p{Han}"),
    'missing closing parenthesis in the regular expression "(a"': split("(a"),
    "over 32 steps": described(
        normalizer={"type": "Sequence", "normalizers": [{"type": "NFC"}] * 33}
    ),
    '"byte_fallback" of the model BPE must be true or false': described({"byte_fallback": "yes"}),
    'merge of "b" and "a"': described({"merges": ["b a"]}),
    "a merge must have two tokens": described({"merges": [["a", "b", "a"]]}),
    "listed twice": described({"vocab": {"a": 0, "b": 0}}),
    "has id 4000000": described({"vocab": {"a": 4_000_000}}),
    "expected a token id": described({"vocab": {"a": -1}}),
    "vocabulary is empty": described({"vocab": {}, "merges": []}, added_tokens=[]),
    "version 2.0": described(version="2.0"),
    "no BPE": {},
    "expected an object": [],
}


@pytest.mark.parametrize("words", REFUSALS)
def test_refusal(tmp_path, words):
    write(tmp_path, content=REFUSALS[words])
    message = refusal(tmp_path)
    assert message.startswith(f"{tmp_path}/tokenizer.json: ")
    assert words in message
    assert message.endswith("--tokenizer")


def test_missing_file(tmp_path):
    assert f"there is no {tmp_path}/tokenizer.json" in refusal(tmp_path)


def test_file_cut_anywhere(tmp_path):
    whole = SPELLINGS["plain"].encode()
    for size in range(len(whole)):
        (tmp_path / str(size)).mkdir()
        (tmp_path / str(size) / "tokenizer.json").write_bytes(whole[:size])
    _, answers = ask(tmp_path, [{"load": str(tmp_path / str(size))} for size in range(len(whole))])
    for answer in answers:
        assert "bad JSON at line 1" in answer["error"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('{"bos_token": ', "not valid JSON"),
        ('{"bos_token": 1}', "bos_token must be a string"),
        ('{"added_tokens_decoder": {"3": {}}}', '"content" of the added token'),
        ('{"split_special_tokens": true}', "split_special_tokens is not supported"),
    ],
)
def test_bad_settings(tmp_path, content, words):
    write(tmp_path)
    (tmp_path / "tokenizer_config.json").write_text(content)
    message = refusal(tmp_path)
    assert "tokenizer_config.json" in message
    assert words in message


def test_character_without_any_token(tmp_path):
    write(tmp_path, content=described({"unk_token": "[UNK]"}))
    _, [known, unknown] = ask(tmp_path, [{"encode": "ab"}, {"encode": "z"}])
    assert known["ids"] == [PIECES.index("ab")]
    assert "no token for U+007A" in unknown["error"]


def test_class_defaults(tmp_path):
    write(tmp_path)
    write(
        tmp_path,
        "tokenizer_config.json",
        {"tokenizer_class": "LlamaTokenizerFast", "unk_token": None},
    )
    assert ask(tmp_path)[0]["named"] == {"bos_token": ["<s>", 1], "eos_token": ["</s>", 2]}


SETTINGS = [
    ({"bos_token": "<s>", "add_bos_token": True, "add_eos_token": True, "eos_token": "</s>"}, {}),
    ({"pad_token": "<pad>", "unk_token": "<unk>", "image_token": "<image>", "sep_token": None}, {}),
    ({"eos_token": "<x>", "bos_token": "<tool>", "model_max_length": 10**30}, {}),
    ({"eos_token": "</s>"}, {"eos_token": added("<x>"), "additional_special_tokens": ["<tool>"]}),
    ({"eos_token": "</s>", "added_tokens_decoder": {}}, {"eos_token": "<x>"}),
    ({"extra_special_tokens": {"tool_token": "<tool>"}}, {}),
    ({"additional_special_tokens": ["<tool>", "<x>", "<s>"]}, {}),
    ({"eos_token": {"__type": "AddedToken", **added("<tool>", rstrip=True)}}, {}),
    (
        {
            "pad_token": "<x>",
            "added_tokens_decoder": {
                "14": added("<x>"),
                "13": added("<tool>", rstrip=True),
                "2": added("</s>", special=True, lstrip=True),
            },
        },
        {},
    ),
]


def assert_as_transformers(folder, texts):
    from transformers import AutoTokenizer

    reference = AutoTokenizer.from_pretrained(folder)
    loaded, answers = ask(folder, [{"encode": text, "add_special": True} for text in texts])
    assert [answer["ids"] for answer in answers] == [reference.encode(text) for text in texts]
    assert loaded["count"] == len(reference)
    assert loaded["named"] == {
        name: [text, reference.convert_tokens_to_ids(text)]
        for name, text in reference.special_tokens_map.items()
    }
    tokens = reference.added_tokens_decoder
    assert loaded["special"] == sorted(id for id, token in tokens.items() if token.special)


@pytest.mark.no_sanitizer
@pytest.mark.parametrize(("config", "special_map"), SETTINGS)
def test_settings(tmp_path, config, special_map):
    write(tmp_path)
    write(tmp_path, "tokenizer_config.json", {"tokenizer_class": "TokenizersBackend", **config})
    write(tmp_path, "special_tokens_map.json", special_map)
    assert_as_transformers(tmp_path, TEXTS)


@pytest.mark.no_sanitizer
def test_real_settings(data, stories, smollm):
    for folder in [data / "tokenizers/llama-2", stories, smollm]:
        assert_as_transformers(folder, ["Once upon a time,\n12 🙂", ""])
