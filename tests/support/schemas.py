"""Random JSON schemas, and instances of schemas. Only jsonschema says which instances are valid."""

import itertools
import re

import jsonschema

NAMES = ["a", "b", "ab"]
SCALARS = [None, True, False, -3, 0, 1, 2, 6, 0.5, -1.5, "", "a", "b", "ab", "ba", "abc", 'é"\n']
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]


def validator_of(schema):
    return jsonschema.validators.validator_for(schema)(schema)


def random_value(rng, depth=2):
    """Only the outermost object has several members, so that `orders` can list every order."""
    roll = rng.random()
    if depth == 0 or roll < 0.35:
        return rng.choice(SCALARS)
    if roll < 0.6:
        return [random_value(rng, min(depth - 1, 1)) for _ in range(rng.randrange(4))]
    names = rng.sample([*NAMES, "c"], rng.randrange(4 if depth == 2 else 2))
    return {name: random_value(rng, depth - 1) for name in names}


def orders(value):
    return map(dict, itertools.permutations(value.items())) if isinstance(value, dict) else [value]


def random_schema(rng, depth=3, nested=False):
    def same():
        return random_schema(rng, depth - 1, nested)

    def inner():
        return random_schema(rng, depth - 1, True)

    def several():
        return [same() for _ in range(rng.randint(1, 3))]

    def names():
        return rng.sample(NAMES, rng.randint(1, 2))

    def count():
        return rng.randrange(4)

    def number():
        return rng.choice([-3, -1.5, 0, 0.5, 1, 2])

    if rng.random() < 0.08:
        return {"$ref": "#"} if nested and rng.random() < 0.5 else rng.random() < 0.6
    makers = {
        "type": lambda: rng.sample(TYPES, rng.randint(1, 3)),
        "enum": lambda: [random_value(rng, 1) for _ in range(4)],
        "const": lambda: random_value(rng, 1),
        "pattern": lambda: rng.choice(["a", "^a", "b$", "^[ab]*$", "^.?$"]),
        "multipleOf": lambda: rng.choice([0.5, 2, 3, 10]),
        "required": names,
        "dependentRequired": lambda: {rng.choice(NAMES): names()},
        **dict.fromkeys(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], number),
        **{
            end + what: count
            for end in ("min", "max")
            for what in ("Length", "Items", "Properties", "Contains")
        },
    }
    if depth > 0 and rng.random() < 0.8:
        makers = {
            **dict(rng.sample(sorted(makers.items()), 5)),
            **dict.fromkeys(["allOf", "anyOf", "oneOf"], several),
            **dict.fromkeys(["not", "if"], same),
            **dict.fromkeys(["items", "contains", "additionalProperties", "propertyNames"], inner),
            "properties": lambda: {name: inner() for name in names()},
            "patternProperties": lambda: {rng.choice(["^a", "b"]): inner()},
            "prefixItems": lambda: [inner() for _ in range(rng.randint(1, 2))],
            "dependentSchemas": lambda: {rng.choice(NAMES): same()},
        }
    schema = {key: makers[key]() for key in rng.sample(sorted(makers), rng.randint(1, 3))}
    if "if" in schema:
        schema |= {key: same() for key in ("then", "else") if rng.random() < 0.7}
    return schema


TEXTS = [
    "abc",
    "Hello, wörld",
    "a_1",
    "@me",
    "-x",
    "1-0-0",
    ".1.2",
    "YWJj",
    "a.css",
    "a.js",
    "12.5",
    'say\n"hi"',
]
FORMATS = {"date": "2024-02-29", "date-time": "2024-05-06T07:08:09.5+02:00"}
FORMATS |= dict.fromkeys(["uri", "iri"], "https://example.com/a%20b?c=d#e")


def merge(root, schema, rng):
    """One schema without references or junctions, which is likely to imply this one."""
    merged = {"properties": {}, "required": []}
    for key, value in schema.items() if isinstance(schema, dict) else ():
        if key == "$ref":
            target = root
            for step in value.split("/")[1:]:
                target = target[step]
            parts = [merge(root, target, rng)]
        elif key in ("allOf", "anyOf", "oneOf"):
            parts = [
                merge(root, part, rng)
                for part in (value if key == "allOf" else [rng.choice(value)])
            ]
        else:
            parts = [{key: value}]
        for part in parts:
            properties = dict(merged["properties"])
            for name, inner in part.get("properties", {}).items():
                properties[name] = (
                    {"allOf": [properties[name], inner]} if name in properties else inner
                )
            merged |= part | {
                "properties": properties,
                "required": merged["required"] + part.get("required", []),
            }
    return merged


def likely_instance(rng, root, schema, depth=0):
    """A value that the schema may well allow, with its members in the schema's order."""
    schema = merge(root, schema, rng)
    if "const" in schema or "enum" in schema:
        return rng.choice(schema.get("enum") or [schema["const"]])
    kind = schema.get("type", "object" if schema["properties"] or schema["required"] else "string")
    kind = rng.choice(kind) if isinstance(kind, list) else kind
    if kind == "object":
        names = dict.fromkeys([*schema["properties"], *schema["required"]])
        names = [
            name
            for name in names
            if name in schema["required"] or rng.random() < 0.7 - 0.15 * depth
        ]
        return {
            name: likely_instance(rng, root, schema["properties"].get(name), depth + 1)
            for name in names
        }
    if kind == "array":
        items = schema.get("items")
        items = (
            items
            if isinstance(items, list)
            else [items] * (schema.get("minItems", 0) + rng.randrange(3))
        )
        return [likely_instance(rng, root, item, depth + 1) for item in items]
    if kind == "string":
        texts = [text for text in TEXTS if re.search(schema.get("pattern", ""), text)]
        return FORMATS.get(schema.get("format")) or rng.choice(texts or TEXTS)
    if kind in ("integer", "number"):
        value = schema.get("minimum", -20) + rng.randrange(40)
        return int(value) if kind == "integer" else value + rng.choice([0, 0.25, 1e-7])
    return None if kind == "null" else rng.random() < 0.5
