"""Hostile ClassAd texts, and what must hold for any text at all."""

import re

from support.classad_generator import CALLS, EXTREMES, Generator
from support.classad_oracle import describe
from towline_core.classad import ERROR, Ad, ClassAdSyntaxError, format_value, parse

FRAGMENTS = [
    *"( ) [ ] { } ; , . ? : ?: = \" ' \\ /* */ // - ! MY TARGET self parent CurrentTime a e n 0 1e999 .5".split(),  # noqa: SIM905
    *["\n", "\0", "\u00e9", "\u201c", "\ud800", "\U0001f600", "\u0663", "\\377", "\\0", "9" * 5000],
]
HOSTILE_VALUES = [
    *EXTREMES,
    *["1e999", "-1e999", 'real("nan")', "253402300799", "-62135596800", "86399999999999", "1e-320", "86400", "-1"],
    *['"\\377\u00e9\ud800"', '"%c%Z%n%G%-d%99999d%"', '"0x1p99999"', '"9999-12-31T23:59:59-23:59"', '"0001-01-01"'],
    *['"1+2:03:04.5"', '"(?=a)"', '"a{1000}{1000}"', '"\\\\C(\\\\pL"', '"(?P<\\377>a)"', '"x*"', '"fgx"', '"[[:a"'],
    *["relTime(86399999999999)", "relTime(-86399999913600)", "relTime(-0.5)", "absTime(253402300799, 0)", "absTime(0)"],
    *["MY", "TARGET", "[a = self]", "{{}, {MY}}", '{1e999, -1e999, real("nan")}', "a", "e", "n.a", "{[a = e], n}"],
]
MORE_NAMES = "unparse unresolved countMatches evalInEachContext random time currentTime dayTime timeZoneOffset".split()  # noqa: SIM905
NAMES = [name for name, *_ in CALLS] + MORE_NAMES


def hostile_text(generator):
    """A sound expression, perhaps damaged, or operators and functions applied to values at the edges."""
    if generator.chance(0.4):
        return _abuse(generator, 2)
    pieces = re.findall(r"\w+|.", generator.expression("any", generator.random.randint(0, 4)))
    for _ in range(generator.pick([0, 0, 1, 1, 2, 5])):
        start = generator.random.randint(0, len(pieces))
        end = start + generator.pick([0, 1, 1, 3])
        repeated = pieces[start:end] * generator.pick([2, 150, 3000])
        pieces[start:end] = generator.pick([[], [generator.pick(FRAGMENTS)], [_abuse(generator, 0)], repeated])
    return "".join(pieces)


def _abuse(generator, depth):
    if depth == 0 or generator.chance(0.3):
        return generator.pick(HOSTILE_VALUES)
    parts = [_abuse(generator, depth - 1) for _ in range(generator.pick([0, 1, 1, 1, 2, 2, 2, 3, 4]))]
    if len(parts) == 2 and generator.chance(0.4):
        return f"{generator.pick('- ')}({parts[0]} {generator.pick([*'+-*/%<', '=?=', '>>>'])} {parts[1]})"
    return f"{generator.pick(NAMES)}({', '.join(parts)})"


def check_seed(seed):
    """Fill two ads with hostile texts that read each other. True if the text then tried was an expression."""
    generator = Generator(seed)
    my, target = (
        Ad({name: found for name in "aben" if (found := check_text(hostile_text(generator), generator.chance(0.2)))})
        for _ in range(2)
    )
    expression = check_text(hostile_text(generator), old_syntax=False)
    if expression is not None:
        for value in (expression.evaluate(my, target, now=1e9), *(my.evaluate(name, target) for name in "aben")):
            check_value(value)
    return expression is not None


def check_text(text, old_syntax):
    """Either a syntax error that points into the text, or an expression that prints back to itself."""
    try:
        expression = parse(text, old_syntax)
    except ClassAdSyntaxError as error:
        assert 0 <= error.offset <= len(text)
        return None
    assert parse(str(expression)).tree == expression.tree
    assert all(clause.references() <= expression.references() for clause in expression.clauses())
    assert expression.volatile in (True, False)
    assert all(isinstance(name, str) for name in expression.unknown_functions() + expression.refused_patterns())
    return expression


def check_value(value):
    """A result's text evaluates to the same, if it is small enough to parse."""
    text = format_value(value)
    if len(text) < 2000 and text.count("{") + text.count("[") < 50:
        assert describe(parse(text).evaluate()) == describe(value), text
    assert (value is ERROR) == (text == "error")
