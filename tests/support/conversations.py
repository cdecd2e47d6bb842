"""Chat bodies of many shapes, written as transformers takes them."""

WEATHER = {
    "name": "get_weather",
    "description": 'The weather in a "city" <now> & später.\nSecond line.',
    "parameters": {
        "type": "object",
        "properties": {
            "city": {"type": "string", "description": "Its name, as in 東京"},
            "unit": {"type": "string", "description": "", "enum": ["C", "F"], "default": "C"},
            "days": {"type": "integer", "description": "How many", "minimum": 1, "maximum": 1e3},
        },
        "required": ["city"],
    },
}
SEARCH = {
    "name": "search",
    "description": "Searches.",
    "parameters": {
        "type": "object",
        "properties": {
            "terms": {"type": "array", "description": "Words", "items": {"type": "string"}},
            "exact": {"type": "boolean", "description": "Whole words", "nullable": True},
            "filter": {
                "type": "object",
                "description": "Limits",
                "properties": {"score": {"type": "number", "description": "Least", "default": 0.5}},
                "required": ["score"],
            },
        },
    },
    "strict": False,
}
TOOLS = [{"type": "function", "function": function} for function in (WEATHER, SEARCH)]


def message(role, content, **more):
    return {"role": role, "content": content, **more}


def call(identifier, name, **arguments):
    function = {"name": name, "arguments": arguments}
    return {"id": identifier, "type": "function", "function": function}


SYSTEM = message("system", " Be brief.\n")
USER = message("user", '\u00a0Wie heißt\'s "{{ this }}" <b>😀</b>?\r\n\n')
ANSWER = message("assistant", "<think>\nHmm.\n</think>\n\nLike that. ")
CALLS = [
    call("a23456789", "get_weather", city="Zürich", days=2),
    call("b23456789", "search", terms=["a", "b'"], exact=True, filter={"score": 1e-7, "x": None}),
]
RESULTS = [
    message("tool", '{"high": 21.5}', tool_call_id="a23456789", name="get_weather"),
    message("tool", "Nothing.", tool_call_id="b23456789", name="search"),
]
THOUGHT = {"reasoning_content": "I should look.", "reasoning": "I should look."}

BODIES = {
    "one message": {"messages": [USER]},
    "turns": {"messages": [SYSTEM, USER, ANSWER, message("user", "")], "enable_thinking": False},
    "no generation prompt": {"messages": [USER, ANSWER], "add_generation_prompt": False},
    "continued": {
        "messages": [USER, message("assistant", "It is ")],
        "continue_final_message": True,
        "add_generation_prompt": False,
    },
    "roles out of turn": {"messages": [ANSWER, USER, USER, SYSTEM], "tools": []},
    "documents": {
        "messages": [USER],
        "documents": [{"title": "É", "text": "One."}, {"title": "B", "text": "Two."}],
        "reasoning_effort": "high",
    },
    "tools": {"messages": [SYSTEM, USER], "tools": TOOLS},
    "one call": {
        "messages": [
            USER,
            message("assistant", "", tool_calls=CALLS[:1]),
            RESULTS[0],
            ANSWER,
            USER,
        ],
        "tools": TOOLS,
    },
    "two calls": {
        "messages": [USER, message("assistant", "Wait.", tool_calls=CALLS, **THOUGHT), *RESULTS],
        "tools": TOOLS,
        "enable_thinking": True,
    },
    "null content": {
        "messages": [USER, message("assistant", None, tool_calls=CALLS[1:]), RESULTS[1]],
        "tools": TOOLS,
    },
}
