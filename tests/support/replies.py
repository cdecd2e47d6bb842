"""Asks for a reply both plain and streamed, and holds the two to each other."""

import json


def chat(content, **fields):
    return {"messages": [{"role": "user", "content": content}], **fields}


def _add_call(calls, delta):
    delta = dict(delta)
    index = delta.pop("index")
    if index == len(calls):
        calls.append({**delta, "function": dict(delta["function"])})
    else:
        assert index == len(calls) - 1
        assert (list(delta), list(delta["function"])) == (["function"], ["arguments"])
        calls[index]["function"]["arguments"] += delta["function"]["arguments"]


def _add(whole, part):
    for key, value in part.items():
        if key == "tool_calls":
            for delta in value:
                _add_call(whole.setdefault(key, []), delta)
        elif isinstance(value, dict):
            _add(whole.setdefault("message" if key == "delta" else key, {}), value)
        elif key in ("text", "content", "reasoning", "reasoning_content") or type(value) is list:
            whole[key] = whole[key] + value if key in whole else value
        else:
            whole[key] = value


def join(chunks):
    """The choices that a stream adds up to, in the form of a plain reply."""
    choices = {}
    for chunk in chunks:
        for choice in chunk["choices"]:
            whole = choices.setdefault(choice["index"], {})
            assert whole.get("finish_reason") is None, "a chunk after the finish"
            _add(whole, choice)
    for choice in choices.values():
        if "message" in choice:
            choice["message"] = {"content": None, "refusal": None, **choice["message"]}
    return [choices[index] for index in range(len(choices))]


def calls_of(choice):
    return choice.get("message", {}).get("tool_calls", [])


def both_ways(client, op, body):
    """The plain reply, once it is seen to be strict JSON and to equal the stream."""
    body = {"temperature": 0, "seed": 1, "return_token_ids": True, **body}
    reply = client.call(op, body)
    json.dumps(reply, allow_nan=False)
    streamed = join(client.stream(op, body))
    for ours, theirs in zip(streamed, reply["choices"], strict=True):
        for call, other in zip(calls_of(ours), calls_of(theirs), strict=True):
            assert call["id"] != other["id"]
            call["id"] = other["id"]
    assert streamed == reply["choices"]
    return reply


def complete(client, prompt, **fields):
    (choice,) = both_ways(client, "completion", {"prompt": prompt, **fields})["choices"]
    return choice
