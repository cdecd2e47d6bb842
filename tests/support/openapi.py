"""OpenAI's own description of its API, as an oracle."""

import functools

import jsonschema
import yaml


@functools.cache
def load_schemas(data):
    text = (data / "openai-openapi" / "openapi.yaml").read_text()
    return yaml.load(text[text.index("\ncomponents:") :], yaml.CSafeLoader)["components"]["schemas"]


def _modern(node):
    """The file mixes two versions of OpenAPI; the older says `nullable`."""
    if isinstance(node, list):
        return [_modern(item) for item in node]
    if not isinstance(node, dict):
        return node
    rest = {key: _modern(value) for key, value in node.items()}
    return {"anyOf": [rest, {"type": "null"}]} if node.get("nullable") is True else rest


@functools.cache
def _components(data):
    return {"schemas": _modern(load_schemas(data))}


def check_schema(data, name, body):
    schema = {"$ref": f"#/components/schemas/{name}", "components": _components(data)}
    jsonschema.Draft202012Validator(schema).validate(body)
