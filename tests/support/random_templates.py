"""Seeded random Jinja: expressions that are mostly well typed, and statements around them."""

import re

VARIABLES = {
    "word": "héllo Wörld",
    "empty": "",
    "count": 3,
    "nothing": None,
    "numbers": [3, 1, 2, 1],
    "people": [
        {"name": "bo", "age": 31, "tags": ["x"]},
        {"name": "Al", "age": 27.5, "tags": []},
        {"name": "al", "age": 31, "nick": None},
    ],
    "schema": {"type": "object", "items": {"é": [1, 2.0, True, None]}, "Required": ['a\n"b"']},
}

# <x> stands for another rule. The first rules of each kind have no <x>.
LEAVES = {
    "s": [
        *("word", "empty", "''", "'a'", "' '", "'l'", "','", "'a,b,,c'", "'  two  words '", "'12'"),
        *(
            "'-1.5e3'",
            "'it\\'s <b>'",
            "'say \"ß\"'",
            "'ΟΔΟΣ Σ'",
            "'x\\ny\\r\\n\\nz\\n'",
            "'😀\\t\\x7f'",
        ),
        "'a well-known, long-winded -- yet--short phrase; supercalifragilistic-x'",
    ],
    "i": ["0", "1", "2", "3", "7", "12", "(-1)", "(-2)", "(-5)", "count", "true", "false"],
    "f": ["0.0", "0.5", "2.5", "1e-7", "1e5", "(-0.125)", "1234567.891", "0.1", "2.675"],
    "n": ["numbers", "[]", "[2.5, 1, true]", "(4, 5)", "range(4)", "range(9, 0, -2)"],
    "w": ["['b', 'A', 'a', 'B']", "('x',)", "[]", "['é', '', 'z z']"],
    "d": ["schema", "{}", "people[0]", "people.2", "{'b': 1, 'a': 2, 'C': 0}"],
    "p": ["people"],
    "b": ["true", "false"],
    "a": ["none", "nothing", "missing", "people[0].missing", "()"],
}
RULES = {
    "s": """
        <s> + <s>; <a> ~ <a>; <s> * <i>; <s>[<i>:]; <s>[:<i>]; <s>[<i>:<i>:<i>]; <s>[::-1]
        <s>.strip(); <s>.lstrip(<s>); <s>.rstrip(<s>); <s>.upper(); <s>.lower(); <s>.title()
        <s>.capitalize(); <s>.swapcase(); <s>.casefold(); <s>.replace(<s>, <s>); <s>.zfill(<i>)
        <s>.replace(<s>, <s>, <i>); <s>.center(<i>, '*'); <s>.ljust(<i>); <s>.rjust(<i>, 'é')
        <s>.removeprefix(<s>); <s>.removesuffix(<s>); <s>.expandtabs(<i>); <s>.join(<w>)
        <a>|string; <a>|trim; <s>|trim(<s>); <a>|upper; <a>|title; <a>|capitalize; <s>|reverse
        <s>|center(<i>); <a>|replace(<s>, <a>); <s>|indent(<i>, <b>, <b>); <s>|indent('> ')
        <s>|truncate(<i>, <b>, leeway=<i>); <s>|wordwrap(<i>, <b>, '/', <b>); <a>|urlencode
        <w>|join(<s>); <n>|join; <p>|join('+', attribute='name'); <d>|xmlattr; <f>|filesizeformat
        <a>|tojson; <a>|tojson(indent=<i>); <a>|tojson(true, sort_keys=true, separators=(',', ':'))
        <a>|pprint; [<d>, <s> * 4, <p>]|pprint; (<a>|e + <s>) ~ ''; (<s> + <s>|safe) ~ ''
        '%s|%5r|%-4.2s' % (<a>, <a>, <s>); '%d %+05d %#x %.3o' % (<f>, <i>, <i>, <i>); '%s' % <a>
        '%.2f %e %g %8.3G' % (<f>, <f>, <f>, <i>); '%(a)s%%'|format(a=<a>); '%*d'|format(<i>, <i>)
        '{} {!r:>9} {!a}'.format(<a>, <a>, <s>); '{0:,} {0:08,.2f} {0:.3} {0:+.1%}'.format(<f>)
        '{x:*^{w}} {x:#06b} {x:_} {{}}'.format(x=<i>, w=7); '{0[0]} {1.name}'.format(<n>, <d>)
    """,
    "i": """
        <i> + <i>; <i> - <i>; <i> * <i>; <i> // <i>; <i> % <i>; <i> ** 2; -<i>; +<i>; <i>|abs
        <a>|length; <a>|int; <s>|int(<i>, 16); <s>|wordcount; <i>|round(-1); <s>.count(<s>)
        <s>.find(<s>); <s>.rfind(<s>, <i>); <s>.find(<s>, <i>, <i>); <s>.index(<s>); <w>.count(<s>)
        <s>.count(<s>, <i>, <i>); numbers.index(<i>, <i>)
    """,
    "f": """
        <f> + <i>; <f> - <f>; <f> * <f>; <i> / <i>; <f> / <f>; <f> // <f>; <f> % <f>
        <f>|abs ** <i>; <f> ** -1
        <a>|float; <f>|round; <f>|round(<i>); -<f>
        <f>|round(<i> % 9 - 2, 'floor'); <f>|round(1, 'ceil')
    """,
    "n": """
        [<i>, <f>]; (<i>, <i>); <n>|list + <n>|list; <n>[<i>:]; <n>[<i>:<i>:<i>]; <n>|list * <i>
        range(<i>); range(<i>, <i>, <i>); <n>|sort(<b>); <n>|unique|list; <n>|reverse|list
        <n>|select('odd')|list; <n>|reject('>', <i>)|list; <n>|select|list; <w>|map('length')|list
        <p>|map(attribute='age')|list
    """,
    "w": """
        [<s>, <s>]; <s>.split(); <s>.split(<s>); <s>.split(none, <i>); <s>.rsplit(<s>, <i>)
        <s>.rsplit(maxsplit=<i>); <s>.splitlines(<b>); <s>.partition(<s>); <s>.rpartition(<s>)
        <s>|list; <d>|list; <w>|sort; <w>|sort(<b>, <b>); <w>|unique(<b>)|list; <w>[::-1]
        <w>|map('replace', <s>, <s>)|list; <w>|select('in', <s>)|list
        <p>|map(attribute='tags.0', default='-')|list
    """,
    "d": "{<s>: <a>, <s>: <a>}; dict(<d>, k=<a>); dict(<d>|items); dict(<d>|dictsort); <d>.copy()",
    "p": """
        <p>|selectattr('age', 'ge', 30)|list; <p>|rejectattr('tags')|list; <p>[<i>:]
        <p>|selectattr('nick', 'defined')|list; <p>|sort(attribute='age,name', reverse=<b>)
        <p>|unique(attribute='name')|list
    """,
    "b": """
        <a> == <a>; <a> != <a>; <i> < <f> <= <i>; <s> >= <s>; <n> < <n>; <w> > <w>; <a> in <a>
        <s> in <s>; <s> not in <d>; <i> in <n>; not <a>; <s>.startswith(<s>); <s>.isdigit()
        <s>.endswith((<s>, <s>), <i>, <i>); <s>.isalpha(); <s>.isspace(); <s>.istitle()
        <s>.isalnum(); <s>.isprintable(); <s>.isidentifier(); <a> is defined; <a> is none
        <a> is string; <a> is not number; <a> is integer; <a> is float; <a> is boolean; <a> is true
        <a> is mapping; <a> is sequence; <a> is iterable; <a> is callable; <a> is lower
        <a> is upper; <i> is even; <i> is divisibleby <i>; <a> is eq(<a>); <a> is sameas false
    """,
    "a": """
        <a> or <a>; <a> and <a>; <a> if <a> else <a>; <a> if <b>; <a>|default(<a>); <a>|d(<a>, true)
        <a>[<i>]; <a>.age; <d>['type']; <d>.get(<s>, <a>); <d>.items(); <d>.keys(); <a>|first
        <a>|last; <a>|list; <n>|sum; <n>|min; <w>|max; <p>|max(attribute='age'); <a> + <a>
        <p>|sum(attribute='age', start=<f>); <p>|groupby('name', case_sensitive=<b>); [<a>, <a>]
        <n>|batch(3, <a>)|list; <w>|slice(2, <a>)|list; <d>|dictsort(<b>, reverse=<b>); (<a>,)
        <d>.values()|list; {<i>: <a>, none: <f>}; <a> * <i>; (<a> if count)[1:]
    """,
}
RULES = {kind: re.split(r"\s*[;\n]\s*", text.strip()) for kind, text in RULES.items()}


def expression(random, kind="a", depth=3):
    if kind == "a" and random.random() < 0.7:
        kind = random.choice("ssssiifnwdpb")
    if depth == 0 or random.random() < 0.15:
        return random.choice(LEAVES[kind])
    rule = random.choice(RULES[kind])
    return "(" + re.sub(r"<(\w)>", lambda m: expression(random, m[1], depth - 1), rule) + ")"


# Few names, so that scopes collide. `count` is also given to the template.
NAMES = ["x", "y", "count"]
TEXTS = ["", "", " ", "\n", "  \n  ", "a", " b\n", "\n\n\t", "\u00a0", "{ ", "%", "\r\n"]
VALUES = ["<v>", "<v>", "1", "2", "'s'", "<v> ~ <v>", "ns.n", "<v> is defined"]
LOOP_VALUES = [f"loop.{name}" for name in ("index", "last", "revindex0", "previtem", "nextitem")]
SIMPLE = ["{{ <e> }}", "{{ <e> }}", "{% set <v> = <e> %}", "{% set <v>, <v> = <e>, <e> %}"]
SIMPLE += ["{% set ns.n = ns.n + 1 %}", "{# {{ #}", "{% raw %}<t>{{ x }}<t>{% endraw %}"]
BLOCKS = [
    "{% if <e> %}<b>{% endif %}",
    "{% if <e> == 1 %}<b>{% elif <e> %}<b>{% else %}<b>{% endif %}",
    "{% for <v> in [1, 0, 2] %}<l>{% endfor %}",
    "{% for <v> in range(4) if <e> != 1 and ns.n < 3 %}<l>{% else %}<b>{% endfor %}",
    "{% for <v>, <v> in {1: 2, 0: 3}.items() %}<l>{% endfor %}",
    "{% for z in [[[]], []] recursive %}<l>{{ loop.depth }}{{ loop(z) }}<l>{% endfor %}",
    "{% with <v> = <e> %}<b>{% endwith %}",
    "{% set <v> %}<b>{% endset %}",
    "{% filter upper %}<b>{% endfilter %}",
    "{% generation %}<f>{% endgeneration %}",
    "{% macro m(<v>, z=<e>) %}<f>{{ z }}{% endmacro %}<s>{{ m(<e>) }}",
    "{% macro w() %}<f>{{ caller(<e>) }}{% endmacro %}{% call(<v>) w() %}<f>{% endcall %}",
]
LEAVING = ["{% if <e> %}{% break %}{% endif %}", "{% if not <e> %}{% continue %}{% endif %}"]


def _statements(random, depth, in_loop):
    def expand(match):
        if match[1] in "blf":
            inner_loop = {"b": in_loop, "l": True, "f": False}[match[1]]
            return _statements(random, depth - 1, inner_loop)
        values = VALUES + LOOP_VALUES * in_loop
        choices = {"v": NAMES, "t": TEXTS, "e": values, "s": SIMPLE}[match[1]]
        return re.sub(r"<(\w)>", expand, random.choice(choices))

    rules = SIMPLE + BLOCKS * (depth > 0) + LEAVING * in_loop
    text = "<t>".join(["", *random.choices(rules, k=random.randint(1, 3)), ""])
    return re.sub(r"<(\w)>", expand, text)


def template(random):
    """Statements, with random control of white space on their tags."""
    text = "{% set ns = namespace(n=0) %}" + _statements(random, 3, False)
    text = re.sub(r"\{[{%#](?= )", lambda m: m[0] + random.choice(["", "", "-", "+"]), text)
    return re.sub(r"(?<= )[}%#]\}", lambda m: random.choice(["", "", "-"]) + m[0], text)
