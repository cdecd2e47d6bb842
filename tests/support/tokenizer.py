"""Compares lockstep's tokenizer with `tokenizers`, through tests/tools/tokenizer_driver.c."""

import json
import random
import subprocess

from support.program import PROGRAM

DRIVER = PROGRAM.parent / "tests" / "tools" / "tokenizer_driver"

WORDS = """
    the The quick brown fox of and tokenization HTTPServer camelCase naïve Straße x_1
    's 'S 't 'RE 've 'm 'll 'd 'ſ ’s ... !? // -- == () {} $ ^ ` ~ § — _ <0x41> ▁ ▁▁ Ġ
    0 12 345 67890 3.14 ٣٤ ²½ Ⅷ １２ 日本語 こんにちは カタカナ 한국어 привет مرحبا नमस्ते ไทย
"""
FRAGMENTS = [
    *WORDS.split(),
    *[" "] * 12,
    *["  ", "    ", "\n", "\n\n", "\r\n", "\t", " \n ", "\x0b", "\x0c", "\x1c", "\x00", "\x7f"],
    *["\x85", "\xa0", "\xad", "\u180e", "\u2003", "\u200b", "\u2028", "\u3000", "\ufeff", "\ufffd"],
    *["e\u0301", "\u0323", "\u0307", "\u212b", "\ufb01", "\u1100", "\u1161", "\u11a8", "\u0958"],
    *["🙂", "👩\u200d👩\u200d👧", "🇫🇷", "\U0010ffff", "\U00020000", "ǅ", "İ", "Ⓐ", "、"],
    # Characters on which Unicode versions disagree.
    *["\U00031350", "\U00011f50", "\U00011de0", "\u2e52", "\u1ac0", "\u32ff", "가\u11a7"],
]


def ask(folder, requests=()):
    """Returns the answer to loading the folder, and the list of those to the requests."""
    lines = "".join(json.dumps(line) + "\n" for line in [{"load": str(folder)}, *requests])
    done = subprocess.run([DRIVER], input=lines.encode(), capture_output=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, b""), done.stderr.decode(errors="replace")
    loaded, *answers = map(json.loads, done.stdout.splitlines())
    assert len(answers) == len(requests)
    return loaded, answers


def random_character(rng):
    code = rng.randrange(rng.choice([0x80, 0x250, 0x3400, 0x10000, 0x20000]))
    return "?" if 0xD800 <= code < 0xE000 else chr(code)


def random_texts(rng, count, extra=()):
    """Awkward fragments, the extra ones, and arbitrary characters."""

    def fragment():
        roll = rng.random()
        if roll < 0.1:
            return random_character(rng)
        if roll < 0.25 and extra:
            token = rng.choice(extra)
            return token if rng.random() < 0.9 else token[:-1]
        return rng.choice(FRAGMENTS) * rng.choice([1] * 9 + [5])

    return ["".join(fragment() for _ in range(rng.randrange(24))) for _ in range(count)]


def assert_same_ids(folder, reference, texts):
    requests = [{"encode": text, "add_special": i % 2 == 0} for i, text in enumerate(texts)]
    loaded, answers = ask(folder, requests)
    assert "error" not in loaded, loaded
    for request, answer in zip(requests, answers, strict=True):
        want = reference.encode(request["encode"], add_special_tokens=request["add_special"])
        assert answer.get("ids", answer) == want.ids, ascii(request)


def random_ids(rng, reference, texts):
    """For each text, its ids with some dropped and others put in: any, bytes, added, unused."""
    size = reference.get_vocab_size()
    added = sorted(reference.get_added_tokens_decoder()) or [0]
    for text in texts:
        ids = [id for id in reference.encode(text).ids if rng.random() < 0.9]
        for _ in range(rng.randrange(8)):
            id = rng.choice([rng.randrange(size + 3), rng.randrange(260), rng.choice(added)])
            ids.insert(rng.randint(0, len(ids)), id)
        yield ids


def assert_same_text(folder, reference, streams):
    requests = [{"decode": ids, "skip_special": i % 2 == 0} for i, ids in enumerate(streams)]
    for request, answer in zip(requests, ask(folder, requests)[1], strict=True):
        want = reference.decode(request["decode"], skip_special_tokens=request["skip_special"])
        assert None not in answer["chunks"], request
        assert "".join(answer["chunks"]) == answer["whole"] == want, request


def compare(folder, reference, count):
    rng = random.Random(2)
    added = sorted(token.content for token in reference.get_added_tokens_decoder().values())
    texts = random_texts(rng, count, added)
    assert_same_ids(folder, reference, texts)
    assert_same_text(folder, reference, list(random_ids(rng, reference, texts[: count // 3])))
