"""JSON schemas as masks, against jsonschema."""

import datetime
import ipaddress
import json
import random
import re
import uuid
from decimal import Decimal

import pytest

from support.grammar import Grammars, Refused
from support.schemas import likely_instance, orders, random_schema, random_value, validator_of

DRAFT4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
STRING = {"type": "string"}


@pytest.fixture(scope="module")
def grammars(data):
    with Grammars(data / "tokenizers" / "SmolLM2-135M-Instruct") as grammars:
        yield grammars


def dump(value):
    return json.dumps(value, ensure_ascii=False)


def written(grammars, count, **options):
    texts = [grammars.write(seed, **options) for seed in range(count)]
    return [json.loads(text) for text in texts if text is not None]


def test_real_schemas_compile_and_match_jsonschema(grammars, data):
    paths = sorted((data / "schemas").glob("*.json"))
    finished = instantiated = 0
    for path in paths:
        rng, schema = random.Random(1), json.loads(path.read_text())
        validator = validator_of(schema)
        grammars.compile("schema", schema=schema)
        for value in written(grammars, 5, limit=2000):
            assert validator.is_valid(value), (path.name, value)
            finished += 1
        instances = [likely_instance(rng, schema, schema) for _ in range(12)]
        instantiated += any(map(validator.is_valid, instances))
        for value in instances:
            assert grammars.matches(dump(value)) == validator.is_valid(value), (path.name, value)
    assert finished >= 0.9 * 5 * len(paths) and instantiated >= 0.9 * len(paths) > 0


@pytest.mark.parametrize(
    "seeds", [range(250), pytest.param(range(250, 5000), marks=pytest.mark.campaign)]
)
def test_random_schemas_match_jsonschema(grammars, seeds):
    valid = missed = 0
    for seed in seeds:
        rng = random.Random(seed)
        schema = random_schema(rng)
        validator = validator_of(schema)
        values = [random_value(rng) for _ in range(15)]
        try:
            grammars.compile("schema", schema=schema)
        except Refused as refusal:
            assert "no output can match" in str(refusal), schema
            assert not any(map(validator.is_valid, values)), schema
            continue
        for value in written(grammars, 3, limit=100):
            assert validator.is_valid(value), (schema, value)
        for value in values:
            matches = any(grammars.matches(dump(order)) for order in orders(value))
            if validator.is_valid(value):
                valid += 1
                missed += not matches
            else:
                assert not matches, (schema, value)
    # Undeclared names do not count toward minProperties beside other conditions on them.
    assert missed <= valid / 500 and valid > 5 * len(seeds)


def test_bounds_on_numbers_match_jsonschema(grammars):
    rng = random.Random(3)
    numbers = [
        0,
        1,
        -1,
        9,
        10,
        99,
        100,
        101,
        -250,
        0.1,
        0.25,
        -0.001,
        12.75,
        1e-7,
        -2e-9,
        2**53,
        2**63 - 1,
        3e18,
    ]
    for _ in range(120):
        keys = rng.sample(
            ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], rng.randint(1, 2)
        )
        schema = {
            "type": ["null", rng.choice(["integer", "number"])],
            **{key: rng.choice(numbers) for key in keys},
        }
        validator = validator_of(schema)
        grammars.compile("schema", schema=schema)
        assert all(map(validator.is_valid, written(grammars, 5))), schema
        for value in [
            *numbers[:-1],
            *(schema[key] + step for key in keys for step in (-1, 1, -0.125, 0.125)),
        ]:
            text = f"{Decimal(repr(value)):f}".removesuffix(".0")
            if "." not in text or abs(value) < 1e15:
                assert grammars.matches(text) == validator.is_valid(json.loads(text)), (
                    schema,
                    text,
                )


def test_a_number_that_would_round_onto_an_exclusive_bound_is_not_written(grammars):
    grammars.compile(
        "schema", schema={"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1}
    )
    assert grammars.matches("0.9999999999999999") and grammars.matches("2.5e-07")
    assert not grammars.matches("0.99999999999999999") and not grammars.matches("1e-999")


@pytest.mark.parametrize("step", ["0.01", "2.5", "7", "1500", "1000000"])
def test_multiples_are_exact_in_decimal(grammars, step):
    grammars.compile("schema", schema={"type": "number", "multipleOf": json.loads(step)})
    for seed in range(5):
        assert Decimal(grammars.write(seed)) % Decimal(step) == 0
    for text in ["0", "0.07", "19.99", "0.005", "-7.5", "49", "3000", "4500.0", "1501", "-3000000"]:
        assert grammars.matches(text) == (Decimal(text) % Decimal(step) == 0), text


@pytest.mark.parametrize(
    ("name", "parse", "good", "bad"),
    [
        ("date", datetime.date.fromisoformat, "2000-02-29", "1900-02-29"),
        (
            "date-time",
            lambda text: datetime.datetime.fromisoformat(text[:19]),
            "2024-12-31T23:59:59Z",
            "2024-12-31",
        ),
        (
            "time",
            lambda text: datetime.time.fromisoformat(text[:8]),
            "08:30:06.28-08:00",
            "24:00:00Z",
        ),
        ("ipv4", ipaddress.IPv4Address, "192.0.2.255", "192.0.2.256"),
        ("ipv6", ipaddress.IPv6Address, "2001:db8::192.0.2.1", "1::2::3"),
        ("uuid", uuid.UUID, "2eb8aa08-AA98-11ea-b4aa-73b441d16380", "2eb8aa08"),
        ("regex", re.compile, "^([a-z]+|\\d{2})*$", "(a"),
        ("email", lambda text: text.index("@"), "a.b+c@example.com", "a..b@example.com"),
        ("uri", lambda text: text.index(":"), "https://me@example.com:80/a%20b?c#d", "/relative"),
        ("duration", lambda text: text.index("P"), "P1Y2MT5M", "P1H"),
    ],
)
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_formats(grammars, name, parse, good, bad):
    grammars.compile("schema", schema={**STRING, "format": name})
    assert grammars.matches(dump(good)) and not grammars.matches(dump(bad))
    values = written(grammars, 20)
    assert len(values) > 5
    for value in values:
        parse(value)


@pytest.mark.parametrize(
    ("schema", "values"),
    [
        ({**DRAFT4, "minimum": 1, "exclusiveMinimum": True}, [1, 2]),
        ({**DRAFT4, "items": [STRING], "additionalItems": False}, [["a"], ["a", "b"], [1]]),
        (
            {**DRAFT4, "$ref": "#/definitions/a", "maxLength": 1, "definitions": {"a": STRING}},
            ["ab", 1],
        ),
        ({"$ref": "#/$defs/a~1b%20c", "maxLength": 1, "$defs": {"a/b c": STRING}}, ["a", "ab", 1]),
        ({"$ref": "#name", "$defs": {"a": {"$anchor": "name", **STRING}}}, ["a", 1]),
        (
            {
                "$id": "https://example.com/a/b",
                "$ref": "c",
                "$defs": {"c": {"$id": "/a/c", **STRING}},
            },
            ["a", 1],
        ),
        (
            {"allOf": [{"properties": {"a": {}}}], "unevaluatedProperties": False},
            [{"a": 1}, {"b": 1}],
        ),
        ({"prefixItems": [{}], "unevaluatedItems": STRING}, [[1, "a"], [1, 1]]),
        ({"items": STRING, "uniqueItems": True}, [["a", "ab", ""], ["a", "b", "a"]]),
        ({"items": {"enum": ["a", "b"]}, "uniqueItems": True, "minItems": 3}, [1, ["a", "b"]]),
        (
            {"propertyNames": {"pattern": "^[ab]$"}, "minProperties": 2},
            [{"b": 1, "a": 1}, {"a": 1}],
        ),
        ({"propertyNames": {"pattern": "^[ab]$"}, "minProperties": 3}, [1, {"b": 1, "a": 1}]),
        ({"minLength": 2, "maxLength": 2}, ["🙂\n", "🙂", "abc"]),
        ({"pattern": "^((?!no).)*$"}, ["on", "a note"]),
        ({"properties": {str(i): STRING for i in range(1000)}}, [{"3": "", "999": ""}, {"999": 1}]),
    ],
)
def test_keywords_match_jsonschema(grammars, schema, values):
    validator = validator_of(schema)
    grammars.compile("schema", schema=schema)
    assert [grammars.matches(dump(value)) for value in values] == list(
        map(validator.is_valid, values)
    )
    assert all(map(validator.is_valid, written(grammars, 20)))


def test_a_string_is_not_repeated_in_another_spelling(grammars):
    grammars.compile("schema", schema={"items": STRING, "uniqueItems": True})
    assert grammars.matches('["é", "\\u00e8"]') and not grammars.matches('["é", "\\u00E9"]')


def test_properties_keep_the_order_of_their_own_choice(grammars):
    def choice(kind, *names):
        return {
            "properties": {"kind": {"const": kind}, **dict.fromkeys(names, STRING)},
            "required": ["kind"],
        }

    grammars.compile("schema", schema={"oneOf": [choice(1, "x", "y"), choice(2, "y", "x")]})
    assert grammars.matches('{"kind": 1, "x": "", "y": "", "other": 1}')
    assert grammars.matches('{"kind": 2, "y": "", "x": ""}')
    assert not grammars.matches('{"kind": 1, "y": "", "x": ""}')


def test_white_space_cannot_run(grammars):
    grammars.compile("object")
    assert grammars.matches('{"a":[1,2]}') and grammars.matches('{ "a": [1, 2] }')
    assert not any(map(grammars.matches, ['{  "a": 1}', '{\n"a": 1}', " {}", "{} ", "[]"]))
    grammars.compile("object", whitespace="[ \n]{0,3}")
    assert grammars.matches(json.dumps({"a": 1}, indent=2))
    grammars.compile("object", whitespace="")
    assert not grammars.matches('{"a": 1}')


@pytest.mark.parametrize(
    "schema",
    [
        {**STRING, "minLength": 3, "maxLength": 9},
        {**STRING, "maxLength": 300},
        {**STRING, "pattern": "b.", "maxLength": 40},
        {
            "type": "array",
            "items": {**STRING, "maxLength": 1, "pattern": "^[ab]*$"},
            "uniqueItems": True,
            "minItems": 2,
        },
        {"type": "object", "properties": {"the": STRING}, "minProperties": 2},
    ],
)
def test_masks_hold_exactly_the_tokens_that_are_accepted(grammars, schema):
    grammars.compile("schema", schema=schema)
    assert grammars.ask(write=2, limit=10, check=True)["checked"] > 2


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        ({"properties": {"a": {"uniqueItems": True}}}, '"uniqueItems" at #/properties/a: '),
        ({"$dynamicRef": "#a"}, '"$dynamicRef" at #: '),
        ({"anyOf": [{}], "unevaluatedProperties": False}, '"unevaluatedProperties" at #: '),
        ({"items": {"$ref": "other.json"}}, '"$ref" at #/items: other.json is not in this schema'),
        ({"allOf": [{"$ref": "#"}]}, '"$ref" leads from # back to itself'),
        ({"pattern": "(a)\\1"}, "the pattern at #/pattern, at character 6: a backreference"),
        ({"multipleOf": 1234567}, '"multipleOf" at #: '),
        ({"$schema": "http://json-schema.org/draft-03/schema#"}, '"$schema" at #: '),
        ({"properties": {"a": {"required": True}}}, '"required" at #/properties/a: '),
        ({"type": "text"}, '"type" at #: '),
        ({"minLength": -1}, '"minLength" at #: '),
        ({"properties": {"a": "string"}}, "#/properties/a is not a schema"),
        ({"type": "integer", "minimum": 0.2, "maximum": 0.8}, "no output can match"),
        (
            {"type": "object", "properties": {"a": {"$ref": "#"}}, "required": ["a"]},
            "no output can match",
        ),
        ({"enum": ["x" * (5 << 20)]}, "larger than the limit"),
        ({"contains": STRING, "minContains": 10**9}, "the limit on"),
        (
            {"$ref": "#/0", **{str(i): {"$ref": f"#/{i + 1}"} for i in range(5000)}},
            "the limit on nesting",
        ),
    ],
)
def test_refusals_name_the_keyword(grammars, schema, words):
    with pytest.raises(Refused, match=re.escape(words)):
        grammars.compile("schema", schema=schema)
