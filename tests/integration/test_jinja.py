"""The Jinja language, against jinja2 as transformers sets it up."""

# Each case keeps to one line, however long.
# ruff: noqa: E501

import math
import random
import struct
import sys
import unicodedata

import pytest

from support import random_templates
from support.templates import MESSAGES, Comparison, reference, tokenize

# An expression a line.
EXPRESSIONS = r"""
1_000, 0x1F, 0o17, 0b1_1, 00, 1e3, 1_0.5e-1, 1.0, 1e16, 1e15, 0.0001, 0.00001, -0.0, 5e-324
9223372036854775807, -9223372036854775807 - 1, 9007199254740993 == 9007199254740992.0
'a' "b" 'c', '\x41\101\u00e9\U0001F600\a\0\q\\\'', "'", '"', '\'"', '\é', ['\xa0\xad\u200b']
2 ** 3 ** 2, -2 ** 2, 2 ** -1, 7 // -2, -7 % 3, 7.5 % -2, 1 + 2 ~ 3 if false else 1 ~ 2 * 3
-1|abs, not 1 == 2, not 1 is odd, 1 < 2 < 3, 3 > 2 > 2, 1 if 0 else 2 if 0 else 3
[1, 2,], {'a': 1,}, (), (1,), (1), {1: 'a', 1.0: 'b', true: 'c', (1, 2): 'd'}, {'a': {'b': 1}}
numbers.0, [[1, 2]].0.1, numbers[-1], numbers[9], {(1, 2): 3}[1, 2], numbers[none:none], word[1]
schema.items() | list | length, schema['items'], schema['keys']() | list, {'pop': 1}.pop, {'pop': 1}['pop']
word.title is defined, word.__class__, numbers.append is defined, {'_a': 1}._a, nothing.x, count.x
missing|length, missing|list, missing ~ 1, missing == missing, 1 in missing, [missing], missing|items|list
not ([]|select), []|select is iterable, []|select is sequence, nothing|map('upper')|list
people|selectattr('tags.0', 'defined')|first, ['a', 1]|map('length')|first
range(10)[2:8:3], range(3), range(0), range(5)[::-1], range(3) == range(0, 3), 2 in range(3)
schema.keys() == schema.keys(), schema.values(), schema|last, dict([(1, 2)], a=3), {}.fromkeys('ab', 0)
(people|groupby('age'))[1].grouper, [{}]|groupby(0, default=1)
people|groupby('name')|map(attribute='list')|map('length')|list
'0x1F'|int(base=16), '0b11'|int(base=0), ' -1_0 '|int, '4.9'|int, 'x'|int(7), '٤٢'|int, '1__0'|int
[word, 'inf', '-Infinity', 'nan', '0x10', '1_0.5', '.5', '1e']|map('float')|list
[count * 1e308, (empty ~ 'nan')|float]|tojson, {1: 2, 1.5: 3, none: 4, false: 5}|tojson, '\x7f\x1f😀'|tojson(true)
{'a': [], 'b': {}, 'c': [[1]]}|tojson(indent='\t'), [1]|tojson(indent=0), '<&>\''|tojson
2.5|round, 3.5|round, 2.675|round(2), 25|round(-1), 35|round(-1), 2.5|round(none), 1e300|round(2)
1e15|round(7, 'floor'), -0.5|round(0, 'ceil')
['<'|e], '<'|e|e, '<'|e|forceescape, '<'|safe is escaped, '%s'|safe % '<', '{}'|safe|format, '<'|safe ~ '<'
('a b'|safe).split(), ('{}'|safe).format('<'), (','|safe).join(['<', '>'|safe]), ('a'|safe).replace('a', '<')
'%c%c %5.1f|%-5d|% d|%05s|%.3d' % (65, 'é', 2.25, 3, 4, 'a', 5), '%s' % [1], 'a' % [], '%s %%' % missing
'{:>+8,d}|{:010,}|{:=^7.2}|{:e}|{:#X}|{:c}|{:5}|{:.0f}|{:.2}'.format(1234, 1234, 'abc', 1, 255, 65, true, 2.5, 10.0)
'{a}'.format_map({'a': 1}), '{0}{0}'.format(1), '{}{}'.format(*[1, 2]), '{a}'.format(**{'a': none})
{'a b': 'c/d&é'}|urlencode, 1|filesizeformat, 1000|filesizeformat, 1048576|filesizeformat(true)
'upper' is filter, 'nope' is filter, 'odd' is test, range is callable, 1 is in [1], numbers is sameas numbers
namespace(a=1), namespace({'a': 1}, b=2).b, namespace(a=1)['a'], namespace().a is defined
strftime_now('%Y%% é %z%Z')[4:], strftime_now('%f')|length, strftime_now('%d %b')|length
""".strip().splitlines()

BAD_EXPRESSIONS = """
1 // 0
missing.x
missing + 1
'a' + 1
1 in 'a'
[] in {}
1 < 'a'
nothing|length
[1]|select|length
[1]|select|tojson
missing|tojson
numbers.append(1)
schema.update(a=1)
range(100001)
'%d' % 'a'
'%s %s' % (1,)
'{0}{}'.format(1)
word|trim(1, 2)
word|nope
raise_exception('no')
""".strip().splitlines()

STATEMENTS = [
    "{% for x in [1, 2] %}{{ y }}{% set y = x %}{{ y }}{% endfor %}{{ y }}",
    "{% for x in [1] %}{{ count }}{% endfor %}{% set count = 5 %}{{ count }}",
    "{% macro m() %}{{ late }}{% endmacro %}{{ m() }}{% set late = 1 %}{{ m() }}",
    "{% macro f(n) %}{{ n }}{{ f(n - 1) if n }}{% endmacro %}{{ f(100) }}{{ f }}{{ f.arguments }}",
    "{% macro m(a, b=a) %}{{ a, b, varargs, kwargs }}{% endmacro %}{{ m(1) }}{{ m(1, 2, 3, c=4) }}",
    "{% macro m(a) %}{{ a is defined, caller is defined }}{% endmacro %}{{ m() }}",
    "{% macro m() %}{{ caller(1, b=2) }}{% endmacro %}{% call(a, b=0) m() %}{{ a + b }}{% endcall %}",
    "{% set a, (b, c) = 1, 'xy' %}{{ c, b, a }}{% set d = 1, %}{{ d }}",
    "{% set n = namespace() %}{% set n.a, n.b = 1, 2 %}{% set n.c | upper %}c{% endset %}{{ n }}",
    "{% set a = [1] + [2] %}{% set b = a + [3] %}{% set c = a + [4] %}{{ a, b, c }}",
    "{% set a = word + 'x' %}{% set b = a + 'y' %}{% set c = a ~ 'z' %}{{ a, b, c, b + b }}",
    "{% set g = numbers|select %}{{ g|first, g|list, g|list }}",
    "{% for x in numbers %}{{ loop.cycle('a', 'b'), loop.changed(x > 1), loop }}{% endfor %}",
    "{% for x in 'éa' if x %}{{ loop.length, loop.revindex, loop|length, x }}{% endfor %}",
    "{% for x in [1] %}{% for y in [] %}{% else %}{{ loop.index }}{% break %}{% endfor %}x{% endfor %}",
    "{% for x in [1] %}{% continue %}{% else %}else{% endfor %}",
    "{% for x in 1, 2: %}{% print x, x %}{% endfor %}",
    "{% filter replace('a', word)|upper %}banana{% endfilter %}",
    "{% with a = 1, b = a %}{{ a, b }}{% endwith %}{{ a }}",
    "{% set c = cycler(1, 2) %}{{ c.next(), c.current, c.next(), c.next(), c.reset(), c.current }}",
    "{% set j = joiner('|') %}{% for x in numbers %}{{ j() }}{{ x }}{% endfor %}",
    "{% if false %}{{ 1|nope }}{% endif %}{{ 1|nope if false }}",
    "{% set é = 1 %}{{ é }}{% set range = 2 %}{{ range }}",
    "a\n",
    "a\n\n",
    "  {% if true %}\r\n a\r {%+ endif +%}\n {{ 'b\r\nc' }}\n {# c #}\n\n {#- c -#} d }} %}",
    "a {% raw %}\n {{ x }} {% if %}\n  {% endraw %}\nb {%- raw -%} c {%- endraw -%} d",
    "{{ '}}' }}{{ {'a': {'b': 1}}}}{{1-1}} {{-1}} {{+1}}{{ 'a\\\nb' }}",
    "{% set a = 1 %}{% for x in [1] %}{% block b %}{{ a, x }}{% endblock b %}"
    "{% block c scoped %}{{ x }}{% endblock %}{% endfor %}",
]

BAD_STATEMENTS = [
    "{% macro m(a) %}{% endmacro %}{{ m(1, 2) }}",
    "{% macro m(a) %}{% endmacro %}{{ m(b=2) }}",
    "{% set a, b = numbers %}",
    "{% set word.a = 1 %}",
    "{% for x in nothing %}{% endfor %}",
    "{% for x in [1] %}{{ loop([]) }}{% endfor %}",
    "{{ 1 }",
    "{% if true %}",
    "{% endif %}",
    "{% for x in y %}{% endif %}",
    "{% nope %}",
    "{# a",
    "{% raw %}a",
    "{{ 'a }}",
    "{{ }}",
    "{{ 1 ? 2 }}",
    "{{ 01 }}",
    "{{ f(a=1, 2) }}",
    "{{ '\\x4' }}",
    "{% set true = 1 %}",
    "{% break %}",
    "{% for x in [] %}{% macro m() %}{% break %}{% endmacro %}{% endfor %}",
    "{% for x in [] %}{{ 1|nope }}{% endfor %}",
    "{% include 'a' %}",
]


@pytest.fixture
def comparison(tmp_path):
    return Comparison(tmp_path, random_templates.VARIABLES)


def printed(expressions):
    return [f"{{{{ {expression} }}}}" for expression in expressions]


def test_what_renders(comparison):
    cases = printed(EXPRESSIONS) + STATEMENTS
    assert [case for case in cases if reference(case, comparison.variables) is None] == []
    assert comparison.differences(cases) == []


def test_what_is_refused(comparison):
    cases = printed(BAD_EXPRESSIONS) + BAD_STATEMENTS
    assert [case for case in cases if reference(case, comparison.variables) is not None] == []
    assert comparison.differences(cases) == []


SIZES = pytest.mark.parametrize("rounds", [1, pytest.param(20, marks=pytest.mark.campaign)])


@SIZES
def test_random_expressions(comparison, rounds):
    source = random.Random(rounds)
    for _ in range(rounds):
        cases = printed(random_templates.expression(source) for _ in range(1000))
        assert comparison.differences_in_bulk(cases, failures=10 * rounds) == []


@SIZES
def test_random_statements(comparison, rounds):
    source = random.Random(rounds)
    for _ in range(rounds):
        cases = [random_templates.template(source) for _ in range(150)]
        assert comparison.differences_in_bulk(cases, failures=10 * rounds) == []


def differing_lines(folder, source, items):
    """Renders the source for each item, as x."""
    source = f"{{% for x in items %}}{source}\0{{% endfor %}}"
    expected = reference(source, {"items": items}).split("\0")
    rendered = Comparison(folder, {"items": items}).render(source).split("\0")
    return [pair for pair in zip(expected, rendered, strict=True) if pair[0] != pair[1]]


def test_floats_print_as_in_python(tmp_path):
    source = random.Random(0)
    floats = [struct.unpack("d", source.randbytes(8))[0] for _ in range(3000)]
    floats += [2.0**exponent for exponent in range(-1074, 1024)]
    assert differing_lines(tmp_path, "{{ x }}", list(filter(math.isfinite, floats))) == []


def test_case_and_class_of_characters(tmp_path):
    """Of those that Unicode 3.2 had, so that the versions of Python and utf8proc do not matter."""
    characters = [
        character
        for character in map(chr, range(1, sys.maxunicode + 1))
        if unicodedata.ucd_3_2_0.category(character) not in ("Cn", "Co", "Cs", "Lo")
    ]
    methods = "upper lower title casefold swapcase isspace isalpha isalnum isdecimal splitlines"
    source = "{{ [x, " + ", ".join(f"x.{name}()" for name in methods.split()) + "] }}"
    assert differing_lines(tmp_path, source, characters) == []


LOOPS = "{% for a in range(99999) %}{% for b in range(99999) %}BODY{% endfor %}{% endfor %}"


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("\n\n{{ messages[0].x.y }}", "line 3: the dict has no 'x'"),
        ("{{ 1 +\n\n nobody }}", "line 1: 'nobody' is undefined"),
        ("{# \n #}{{ 'a\n' }}\n{{ raise_exception('No é') }}", "line 4: No é"),
        ("\n{% if 1 %}\n{% endfor %}", "line 3: expected the 'endif' for line 2, not 'endfor'"),
        ("{{ 1 }}\n{{ 1|nope }}", "line 2: there is no filter named 'nope'"),
        ("{{ messages.append(1) }}", "cannot change a list or a dict in place"),
        ("{{ 'a'|urlize }}", "'urlize' is not supported"),
        ("{{ 2 ** 64 }}", "over 64 bits"),
        pytest.param(LOOPS.replace("BODY", ""), "100000000 steps", marks=pytest.mark.no_sanitizer),
        (LOOPS.replace("BODY", "{{ 'x' * 999 }}"), "over 32 MiB"),
        ("{{ 'x' * 10 ** 15 }}", "over 32 MiB"),
        ("{{ [1] * 10 ** 9 }}", "over 256 MiB of memory"),
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "nests over 1000 deep"),
        ("{% set n = namespace() %}{% set n.n = n %}{{ n }}", "nests over 1000 deep"),
        ("{{ " + "(" * 9999 + " }}", "nests over 1000 deep"),
        ("{{ 1" + "+1" * 9999 + " }}", "nests over 1000 deep"),
    ],
    ids=lambda text: text[:30],
)
def test_a_refusal_names_line_and_cause(source, words):
    done = tokenize("--chat", "--text", "--chat-template", source, input={"messages": MESSAGES})
    assert (done.returncode, done.stdout) == (2, b"")
    assert words in done.stderr


def test_gathering_in_a_namespace_takes_linear_memory(comparison):
    source = """{% set n = namespace(text='', list=[]) %}{% for i in range(50000) %}
        {% set n.text = n.text + 'x' * 100 %}{% set n.list = n.list + [i] %}
        {% endfor %}{{ n.text|length, n.list|sum }}"""
    assert comparison.render(source) == str((50000 * 100, sum(range(50000))))
