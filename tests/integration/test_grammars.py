"""Regexes against Python's, and GBNF and Lark against the lark package, as masks."""

import itertools
import random
import re

import lark
import pytest

from support.grammar import Grammars, Refused


@pytest.fixture(scope="module")
def grammars(data):
    with Grammars(data / "tokenizers" / "SmolLM2-135M-Instruct") as grammars:
        yield grammars


def texts_of(letters, longest):
    return [
        "".join(text)
        for size in range(longest + 1)
        for text in itertools.product(letters, repeat=size)
    ]


def compare(grammars, kind, source, is_valid, texts):
    try:
        grammars.compile(kind, text=source)
    except Refused as refusal:
        assert "no output can match" in str(refusal) and not any(map(is_valid, texts)), source
        return
    for text in texts:
        assert grammars.matches(text) == bool(is_valid(text)), (source, text)
    for seed in range(3):
        text = grammars.write(seed, limit=12)
        assert text is None or is_valid(text), (source, text)


def random_regex(rng, depth, looks=True):
    roll = rng.random()
    if depth == 0 or roll < 0.15:
        return rng.choice(
            [
                "a",
                "b",
                "é",
                ".",
                "[ab]",
                "[^a]",
                "\\d",
                "\\W",
                "[a-é]",
                "\\x61",
                "(?i:A)",
                "",
                "^",
                "$",
            ]
        )
    if roll < 0.65:
        return "(?:{}{}{})".format(
            random_regex(rng, depth - 1, looks),
            rng.choice(["", "", "|"]),
            random_regex(rng, depth - 1, looks),
        )
    if roll < 0.75 and looks:
        return f"(?{rng.choice('=!')}{random_regex(rng, depth - 1, False)})"
    counts = ["*", "+", "?", "*?", "{2}", "{1,2}", "{2,}", "{,2}"]
    return f"({random_regex(rng, depth - 1, False)}){rng.choice(counts)}"


@pytest.mark.parametrize(
    "seeds", [range(200), pytest.param(range(200, 3000), marks=pytest.mark.campaign)]
)
def test_random_regexes_match_pythons(grammars, seeds):
    for seed in seeds:
        rng = random.Random(seed)
        pattern = random_regex(rng, 4)
        # Dialects disagree on whether é is a \W.
        texts = texts_of("ab1" if "\\W" in pattern else "abé1", 3)
        compare(
            grammars,
            "regex",
            pattern,
            re.compile(pattern).fullmatch,
            rng.sample(texts, 25) + texts[:5],
        )


@pytest.mark.parametrize(
    "pattern", ["((?!ab).)*", "((?=.?b)(?!bb)[ab])+$", "(?s)a.b", "(?P<x>a)[]b]", "a{1"]
)
def test_particular_regexes_match_pythons(grammars, pattern):
    compare(
        grammars,
        "regex",
        pattern,
        re.compile(pattern).fullmatch,
        [*texts_of("ab]", 4), "a\nb", "a{1"],
    )


def parser_of(source):
    parser = lark.Lark(source, ambiguity="forest")

    def is_valid(text):
        try:
            parser.parse(text)
        except lark.UnexpectedInput:
            return False
        return True

    return is_valid


def random_rules(rng):
    """They may be ambiguous, empty, useless, and recursive on either side."""

    def part(depth):
        if depth and rng.random() < 0.25:
            return f"({body(depth - 1)}){rng.choice(['', '*', '+', '?'])}"
        return rng.choice(['"a"', '"b"', '"ab"', "start", "x", "y"])

    def body(depth):
        return " | ".join(
            " ".join(part(depth) for _ in range(rng.randint(1, 3)))
            for _ in range(rng.randint(1, 3))
        )

    return "".join(f"{name}: {body(1)}\n" for name in ("start", "x", "y"))


@pytest.mark.no_sanitizer
@pytest.mark.parametrize(
    "seeds", [range(25), pytest.param(range(25, 400), marks=pytest.mark.campaign)]
)
def test_random_grammars_match_larks(grammars, seeds):
    too_ambiguous = set()
    for seed in seeds:
        source = random_rules(random.Random(seed))
        is_valid = parser_of(source)
        verdicts = {text: is_valid(text) for text in texts_of("ab", 4)}
        for spelled in (source, source.replace(":", " ::=").replace("start", "root")):
            try:
                grammars.compile("rules", text=spelled)
                assert {text: grammars.matches(text) for text in verdicts} == verdicts, spelled
            except Refused as refusal:
                if "too many readings" in str(refusal):
                    too_ambiguous.add(seed)
                else:
                    assert "no output can match" in str(refusal), spelled
                    assert not any(verdicts.values()), spelled
    # A few pass the limit on one mask.
    assert len(too_ambiguous) <= len(seeds) / 50


def test_larks_notation(grammars):
    source = r"""
        // Sums.
        ?start: sum [";" NAME~1..2]
        sum: atom
           | sum ("+" | "plus"i) atom -> add
        atom: NUMBER | ESCAPED_STRING | /x\/y/ | "(" sum ")"
        NAME.2: "k".."m"
        %import common (NUMBER, ESCAPED_STRING)
        %import common.WS_INLINE
        %ignore WS_INLINE
    """
    texts = [
        "1",
        "1 + 2.5e3",
        '("a\\"" PLUS x/y) ',
        "1;k",
        "1; k m",
        "1;kkk",
        "1;",
        "1 +",
        "1 2",
        "(1",
        "1\n",
        "",
    ]
    compare(grammars, "rules", source, parser_of(source), texts)


def test_gbnfs_notation(grammars):
    source = r"""
        # A list.
        root ::= list-item{1,2} (
            "\x21" | [^a-z\n] . )?
        list-item ::= "- " [a-zé\]]+ "\n"
    """
    pattern = re.compile("(?s)(- [a-zé\\]]+\n){1,2}(!|[^a-z\n].)?")
    texts = ["- a\n", "- é]\n- b\n!", "- a\n" * 3, "- a\n1\n", "- a\na1", "- \n", ""]
    compare(grammars, "rules", source, pattern.fullmatch, texts)


@pytest.mark.parametrize("source", ['# c\nroot ::= x\nx ::= "a"\n', '// c\nstart: x\nx: "a"\n'])
def test_a_grammar_saved_on_windows_reads_the_same(grammars, source):
    grammars.compile("rules", text="\ufeff" + source.replace("\n", "\r\n"))
    assert grammars.matches("a") and not grammars.matches("a\r")


def test_deep_nesting_is_followed(grammars):
    grammars.compile("rules", text='root ::= "(" root ")" | "(" root ")" "x" | ""')
    assert grammars.matches("(" * 2000 + ")" * 2000) and not grammars.matches(
        "(" * 2000 + ")" * 1999
    )


def test_choices_and_parts(grammars):
    choices = [{"kind": "text", "text": text} for text in ("yes", "yes!", "a|b", "é")]
    parts = [
        {"kind": "until", "text": "</think>"},
        {"kind": "literal", "text": "<|im_start|>"},
        {"kind": "repeat", "min": 1, "max": 2, "parts": [{"kind": "one_of", "parts": choices}]},
    ]
    grammars.compile("sequence", parts=parts)
    assert grammars.matches("a </thin></think><|im_start|>yes!é") and grammars.matches(
        "</think><|im_start|>a|b"
    )
    for text in [
        "</think>x</think><|im_start|>é",
        "</think><|im_start|>ééé",
        "<|im_start|></think><|im_start|>é",
    ]:
        assert not grammars.matches(text)
    assert grammars.ask(write=1, limit=4, check=True)["checked"] == 4


@pytest.mark.parametrize(
    ("kind", "text", "words"),
    [
        ("regex", "a(?<=a)", "a lookbehind"),
        ("regex", "\\ba", "a word boundary"),
        ("regex", "(a)\\1", "a backreference"),
        ("regex", "((?!ab).)*c", "this lookahead repeats"),
        ("regex", "[a", "a class is not closed"),
        ("regex", "(" * 5000, "the limit on nesting"),
        ("regex", "(?=.*a.{40}$)(?!.*a.{40}$).*", "the limit on"),
        ("rules", 'root ::= a\nb ::= "b"', "at line 1, column 11: a is not defined"),
        ("rules", 'a ::= "a"', "no rule to start from"),
        ("rules", 'root ::= root "a"', "no output can match"),
        ("rules", 'start: "a"\n%import python.NAME', "this import is not supported"),
    ],
    ids=lambda value: value[:20],
)
def test_refusals(grammars, kind, text, words):
    with pytest.raises(Refused, match=re.escape(words)):
        grammars.compile(kind, text=text)
