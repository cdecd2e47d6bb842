"""Encoding and decoding against `tokenizers`, on real tokenizers and on each component."""

import functools
import json
import random

import pytest
from sentencepiece import SentencePieceProcessor
from tokenizers import AddedToken, Regex, Tokenizer, models, trainers
from tokenizers import decoders as dec
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre
from tokenizers import processors as post

from support.tokenizer import ask, assert_same_ids, assert_same_text, compare, random_texts

REAL = ["tokenizers/SmolLM2-135M-Instruct", "tokenizers/llama-2", "checkpoints/stories260K"]

CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
SPACES = r"|\s*[\r\n]+|\s+(?!\S)|\s+"
LEAD = r"[^\r\n\p{L}\p{N}]?"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
LLAMA3 = CONTRACTIONS + "|" + LEAD + r"\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*" + SPACES
QWEN = LLAMA3.replace("{1,3}", "")
TEKKEN = (
    f"{LEAD}{UPPER}*{LOWER}+|{LEAD}{UPPER}+{LOWER}*" + r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*" + SPACES
)
THOUSANDS = r"\d{1,3}(?=(?:\d{3})*\b)"
BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]


def split_bytes(*patterns):
    splits = [pre.Split(Regex(pattern), "isolated") for pattern in patterns]
    return pre.Sequence([*splits, pre.ByteLevel(add_prefix_space=False, use_regex=False)])


def template(single):
    return post.TemplateProcessing(single=single, special_tokens=[("<s>", 1), ("</s>", 2)])


def bytes_like(**parts):
    return {"alphabet": "bytes", "decoder": dec.ByteLevel(), **parts}


def sentencepiece_like(*last_decoders, **parts):
    steps = [dec.Replace("▁", " "), dec.ByteFallback(), dec.Fuse(), *last_decoders]
    settings = {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True}
    return {"alphabet": "marks", "decoder": dec.Sequence(steps), "model": settings, **parts}


def flagged_tokens(normalized):
    flags = [{}, {"lstrip": True}, {"rstrip": True}, {"lstrip": True, "rstrip": True}]
    return [
        *(AddedToken(f"<t{i}>", normalized=normalized, **flag) for i, flag in enumerate(flags)),
        *(AddedToken(word, normalized=normalized, single_word=True) for word in ["fox", "of"]),
        *(AddedToken(text, normalized=normalized) for text in ["<t0>x", "t1", "ﬁ é", "\n\n"]),
    ]


FAMILIES = {
    "gpt2": bytes_like(pre_tokenizer=pre.ByteLevel(False), post_processor=post.ByteLevel()),
    "llama3": bytes_like(
        pre_tokenizer=split_bytes(LLAMA3),
        post_processor=post.Sequence([post.ByteLevel(), template("<s> $A")]),
        model={"ignore_merges": True},
    ),
    "qwen": bytes_like(normalizer=norm.NFC(), pre_tokenizer=split_bytes(QWEN)),
    "tekken": bytes_like(pre_tokenizer=split_bytes(TEKKEN), model={"ignore_merges": True}),
    "command-r": bytes_like(
        normalizer=norm.NFC(),
        pre_tokenizer=pre.Sequence([pre.Digits(True), pre.ByteLevel(False)]),
        post_processor=template("<s> $A"),
    ),
    "mistral": sentencepiece_like(
        dec.Strip(" ", 1), pre_tokenizer=pre.Metaspace(prepend_scheme="first", split=False)
    ),
    "phi3": sentencepiece_like(
        dec.Strip(" ", 1),
        normalizer=norm.Sequence([norm.Prepend("▁"), norm.Replace(" ", "▁")]),
        added=flagged_tokens(False),
    ),
    "gemma": sentencepiece_like(
        normalizer=norm.Replace(" ", "▁"),
        pre_tokenizer=pre.Split(" ", "merged_with_previous"),
        added=[AddedToken(c * n, normalized=False) for c in "\n▁" for n in range(2, 6)],
    ),
}

COMPONENTS = {
    "thousands": bytes_like(pre_tokenizer=split_bytes(THOUSANDS, TEKKEN)),
    "prefix-space": bytes_like(pre_tokenizer=pre.Sequence([pre.Digits(), pre.ByteLevel(True)])),
    "byte-strip": bytes_like(
        pre_tokenizer=pre.ByteLevel(True),
        decoder=dec.Sequence([dec.ByteLevel(), dec.Strip(" ", 2)]),
        post_processor=template("<s> <s> $A </s>"),
    ),
    "whitespace": {"pre_tokenizer": pre.Whitespace()},
    "whitespace-split": {"pre_tokenizer": pre.WhitespaceSplit(), "decoder": dec.Fuse()},
    "unknown": {"model": {"unk_token": "<unk>"}},
    "unknown-fused": {"model": {"unk_token": "<unk>", "fuse_unk": True}},
    "some-bytes": sentencepiece_like(alphabet="marks with half the bytes"),
    "added-raw": bytes_like(
        normalizer=norm.NFKC(), pre_tokenizer=pre.ByteLevel(True), added=flagged_tokens(False)
    ),
    "added-normalized": bytes_like(
        normalizer=norm.NFKC(), pre_tokenizer=pre.ByteLevel(True), added=flagged_tokens(True)
    ),
    "added-prepended": {**FAMILIES["phi3"], "added": flagged_tokens(True)},
    "replace-then-first": sentencepiece_like(
        normalizer=norm.Sequence([norm.Replace(Regex(r"\d+"), "#"), norm.Replace("\n", "")]),
        pre_tokenizer=pre.Sequence([pre.Split("e", "isolated"), pre.Metaspace("▁", "first")]),
    ),
    "replace-empty": sentencepiece_like(normalizer=norm.Replace(Regex(r"(?<=e)\d*"), "-")),
    **{
        form.__name__: bytes_like(normalizer=form(), pre_tokenizer=pre.ByteLevel(False))
        for form in [norm.NFD, norm.NFKC, norm.NFKD]
    },
    **{
        f"metaspace-{scheme}": sentencepiece_like(
            pre_tokenizer=pre.Metaspace("▁", scheme), decoder=dec.Metaspace("▁", scheme)
        )
        for scheme in ["always", "first", "never"]
    },
    **{
        f"split-{behavior}-{invert}": bytes_like(
            pre_tokenizer=pre.Sequence(
                [pre.Split(Regex(r"\s|e|(?=o)"), behavior, invert), pre.ByteLevel(True, False)]
            )
        )
        for behavior in BEHAVIORS
        for invert in [False, True]
    },
    **{
        f"punctuation-{behavior}": bytes_like(
            pre_tokenizer=pre.Sequence([pre.Punctuation(behavior), pre.ByteLevel(True, False)])
        )
        for behavior in ["isolated", "contiguous"]
    },
    **{
        f"pattern {pattern}": bytes_like(
            pre_tokenizer=pre.Sequence([pre.Split(Regex(pattern), "isolated"), pre.ByteLevel()])
        )
        for pattern in [r"\w+|\W\h", r"[\w\v]\D", r"^.|.$|\A..|..\z", r"\p{Lo}+|[]\u3042\x41{]"]
    },
}


@functools.cache
def trained_model(alphabet):
    """Its merges cross words and spaces, so that a wrong split shows in the ids."""
    tokenizer = Tokenizer(models.BPE())
    special, options = ["<unk>", "<s>", "</s>"], {"limit_alphabet": 150}
    if alphabet == "bytes":
        tokenizer.pre_tokenizer = pre.ByteLevel(add_prefix_space=False, use_regex=False)
        options = {"initial_alphabet": pre.ByteLevel.alphabet()}
    elif alphabet.startswith("marks"):
        tokenizer.normalizer = norm.Replace(" ", "▁")
        special += [f"<0x{byte:02X}>" for byte in range(256 if alphabet == "marks" else 0xE1)]
    trainer = trainers.BpeTrainer(
        vocab_size=1500, special_tokens=special, show_progress=False, **options
    )
    tokenizer.train_from_iterator(random_texts(random.Random(1), 1500), trainer)
    model = json.loads(tokenizer.to_str())["model"]
    # With a merge missing, some tokens can be reached only through ignore_merges.
    return model["vocab"], [tuple(pair) for i, pair in enumerate(model["merges"]) if i % 10]


def build(folder, alphabet="characters", vocabulary=None, model=None, added=(), **parts):
    tokenizer = Tokenizer(models.BPE(*(vocabulary or trained_model(alphabet)), **(model or {})))
    for name, part in parts.items():
        setattr(tokenizer, name, part)
    tokenizer.add_special_tokens(["<unk>", "<s>", "</s>", "<|end of turn|>"])
    tokenizer.add_tokens(list(added))
    tokenizer.save(str(folder / "tokenizer.json"))
    return open_reference(folder)


def open_reference(folder):
    return Tokenizer.from_file(str(folder / "tokenizer.json"))


@pytest.mark.parametrize("name", REAL)
def test_real_tokenizer(data, name):
    reference = open_reference(data / name)
    compare(data / name, reference, 1500)
    assert_same_text(data / name, reference, [list(range(reference.get_vocab_size()))])


@pytest.mark.parametrize("name", ["mistral-v1", "mistral-v3"])
def test_real_sentencepiece_vocabulary(data, tmp_path, name):
    """Its merges are all the ways to make each piece, as in the converter of transformers."""
    source = SentencePieceProcessor(model_file=str(data / "tokenizers" / name / "tokenizer.model"))
    vocab = {source.id_to_piece(id): id for id in range(source.vocab_size())}
    merges = [
        (piece[:cut], piece[cut:])
        for piece in sorted(vocab, key=lambda piece: -source.get_score(vocab[piece]))
        for cut in range(1, len(piece))
        if piece[:cut] in vocab and piece[cut:] in vocab
    ]
    added = [AddedToken(p, special=True) for p, id in vocab.items() if source.is_control(id)]
    reference = build(tmp_path, vocabulary=(vocab, merges), added=added, **FAMILIES["mistral"])
    compare(tmp_path, reference, 600)


@pytest.mark.parametrize("name", [*FAMILIES, *COMPONENTS])
def test_built_tokenizer(tmp_path, name):
    compare(tmp_path, build(tmp_path, **{**FAMILIES, **COMPONENTS}[name]), 300)


@pytest.mark.campaign
@pytest.mark.parametrize("name", [*FAMILIES, *COMPONENTS])
def test_built_tokenizer_at_length(tmp_path, name):
    compare(tmp_path, build(tmp_path, **{**FAMILIES, **COMPONENTS}[name]), 10_000)


def every_character(context):
    """Those of the planes in use, 64 to a text."""
    codes = [*range(0xD800), *range(0xE000, 0x34000), *range(0xE0000, 0xE0200)]
    return [
        "".join(context.format(chr(code)) for code in codes[start : start + 64])
        for start in range(0, len(codes), 64)
    ]


def marking(splitter):
    return bytes_like(pre_tokenizer=pre.Sequence([splitter, pre.ByteLevel(True, False)]))


SWEEPS = {
    **{
        pattern: ("x{}", bytes_like(normalizer=norm.Replace(Regex(pattern), "")))
        for pattern in [r"\s", r"\w", r"[\w]", r"\d", UPPER, LOWER, r"\P{N}", r"\p{P}", r"\p{S}"]
    },
    "digits": ("x{}", marking(pre.Digits(True))),
    "punctuation": ("x{}", marking(pre.Punctuation())),
    "whitespace": ("x{}", marking(pre.Whitespace())),
    "added": ("{0}fox {0}<t3>{0}", {**COMPONENTS["prefix-space"], "added": flagged_tokens(False)}),
    "nfc": ("a\u0345{0}\u0334가{0}", FAMILIES["qwen"]),
    "nfkd": ("a\u0345{}\u0334", COMPONENTS["NFKD"]),
}


@pytest.mark.campaign
@pytest.mark.parametrize("name", SWEEPS)
def test_every_character(tmp_path, name):
    """The reference's parts follow several Unicode versions, none of them the host's."""
    context, parts = SWEEPS[name]
    reference = build(tmp_path, **{"pre_tokenizer": pre.ByteLevel(False), **parts})
    assert_same_ids(tmp_path, reference, every_character(context))


@pytest.mark.parametrize("name", ["llama3", "mistral", "gemma", "metaspace-always"])
@pytest.mark.parametrize("skip", [False, True])
def test_text_continues_the_prompt(tmp_path, name, skip):
    reference = build(tmp_path, **{**FAMILIES, **COMPONENTS}[name])
    prompts = ["", "<s>", " ", "<s>The", "The fox\n", "🙂"]
    requests = [
        {"prompt": reference.encode(prompt).ids, "decode": reference.encode(text).ids}
        for prompt in prompts
        for text in [" quick", "quick", "  of", "\n🙂", "</s> and"]
    ]
    _, answers = ask(tmp_path, [{**request, "skip_special": skip} for request in requests])
    for request, answer in zip(requests, answers, strict=True):
        whole = reference.decode(request["prompt"] + request["decode"], skip)
        assert reference.decode(request["prompt"], skip) + "".join(answer["chunks"]) == whole


@pytest.mark.parametrize("name", REAL[:2])
def test_character_split_over_tokens(data, name):
    reference = open_reference(data / name)
    ids = reference.encode("a\U00013000 b", add_special_tokens=False).ids
    assert len(ids) >= 5
    assert_same_text(data / name, reference, [ids[:end] for end in range(len(ids) + 1)])
    _, [answer] = ask(data / name, [{"decode": ids}])
    assert answer["chunks"][:3] == ["a", "", ""]
    assert answer["chunks"][-1] == ""


@pytest.mark.parametrize("name", ["llama3", "qwen", "tekken", "command-r", "phi3", "gemma"])
def test_long_runs(tmp_path, name):
    """Quadratic work on any of these would run into the driver's timeout."""
    reference = build(tmp_path, **FAMILIES[name])
    units = ["a", "A", " ", "7", "\n", " \n", "\u0301\u0323"]
    assert_same_ids(tmp_path, reference, [unit * 3000 for unit in units])
    texts = [unit * (2**20 // len(unit.encode())) for unit in units]
    _, answers = ask(tmp_path, [{"encode": text, "limit": 4096} for text in texts])
    for answer in answers:
        assert "over the limit of 4096 tokens" in answer["error"]


@pytest.mark.parametrize("name", REAL[:2])
def test_a_megabyte_of_one_character(data, name):
    text = " " * 2**20
    _, [answer] = ask(data / name, [{"encode": text}])
    assert open_reference(data / name).decode(answer["ids"]) == text


def test_a_pattern_that_gives_up_is_an_error(tmp_path):
    build(tmp_path, **COMPONENTS["thousands"])
    _, [answer] = ask(tmp_path, [{"encode": "7" * 2**20}])
    assert "takes too much work" in answer["error"]


@pytest.mark.parametrize("name", ["llama3", "phi3"])
def test_the_limit_is_exact(tmp_path, name):
    reference = build(tmp_path, **FAMILIES[name])
    texts = ["x" + text for text in random_texts(random.Random(3), 50)] + [" " * 5000]
    wanted = [reference.encode(text).ids for text in texts]
    for spare in [0, -1]:
        requests = [
            {"encode": text, "add_special": True, "limit": len(ids) + spare}
            for text, ids in zip(texts, wanted, strict=True)
        ]
        for answer, ids in zip(ask(tmp_path, requests)[1], wanted, strict=True):
            assert answer.get("ids") == (ids if spare == 0 else None)
