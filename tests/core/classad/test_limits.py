"""Without its limit, each of these would outlast the suite's timeout or exhaust memory."""

import pytest

from towline_core.classad import ERROR, UNDEFINED, Ad, ClassAdSyntaxError, parse


def ladder(length, step, first="1"):
    """An ad in which each attribute is `step` applied to the one before, which it calls X."""
    rungs = {f"a{index + 1}": parse(step.replace("X", f"a{index}")) for index in range(length)}
    return Ad({"a0": parse(first), **rungs})


@pytest.mark.parametrize(
    "text",
    [
        "(" * 5000 + "1" + ")" * 5000,
        "!" * 5000 + "a",
        "a" + ".b" * 5000,
        "f(" * 5000,
        "[a=" * 5000,
        "1?1:" * 5000 + "1",
    ],
    ids=lambda text: text[:6],
)
def test_deep_nesting_is_refused(text):
    with pytest.raises(ClassAdSyntaxError, match="nested more than 100 levels"):
        parse(text)


@pytest.mark.parametrize("text", ["1" + " " * 100_000, "1" + "+1" * 30_000], ids=["as given", "as printed"])
def test_a_long_text_is_refused(text):
    with pytest.raises(ClassAdSyntaxError, match="longer than 100,000 characters"):
        parse(text)


def test_unfinished_comments_are_not_scanned_again_and_again():
    with pytest.raises(ClassAdSyntaxError, match="unexpected //"):
        parse("/" * 100_000)


def test_real_use_stays_within_the_limits():
    pilot = Ad({"Machine": "node1999.example.org"})
    hosts = [f"node{index}.example.org" for index in range(2000)]
    blocklist = parse(" && ".join(f'(Machine != "{host}")' for host in hosts))
    assert blocklist.evaluate(target=pilot) is False
    assert len(blocklist.clauses()) == 2000
    assert parse(f'stringListMember(Machine, "{",".join(hosts)}")').evaluate(target=pilot) is True
    assert parse(f'regexp("^({"|".join(hosts[-500:])})$", Machine)').evaluate(target=pilot) is True
    assert parse("ifThenElse(false, 0, " * 98 + "1" + ")" * 98).evaluate() == 1
    assert ladder(100, "X + 1").evaluate("a100") == 101


@pytest.mark.parametrize(
    "step", ["X + X", "{X, X}", "[p = X; q = X]", "strcat(X, X)", "string({X})", 'eval("X") + eval("X")']
)
def test_doubling_ends_in_error(step):
    assert ladder(60, step, first='"\\""').evaluate("a60") is ERROR


def test_a_long_chain_of_references_ends_in_error():
    assert ladder(2000, "X").evaluate("a2000") is ERROR


def test_a_limit_cannot_be_caught():
    assert parse("isError(a60) || true").evaluate(ladder(60, "X + X")) is ERROR


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("[a = b; b = a].a", UNDEFINED),
        ("[a = isUndefined(a)].a", True),
        ('[a = eval("a")].a', UNDEFINED),
        ("[n = [a = n.a]].n.a", UNDEFINED),
        ('[s = "eval(s)"; a = eval(s)].a', ERROR),
        ("[a = self]", ERROR),
        ("string([a = self])", ERROR),
        ("[a = countMatches(a, {[], []})].a", ERROR),
    ],
)
def test_cycles_end(text, value):
    assert parse(text).evaluate() is value


def test_a_python_list_that_holds_itself_is_an_error():
    items = []
    items.append(items)
    assert Ad({"a": items}).evaluate("a") is ERROR


@pytest.mark.parametrize(
    "text",
    [
        "join(text, items)",
        "member(text, items)",
        'replaceAll("a", text, text)',
        'regexps("(.*)", text, join("\\\\1", items))',
        'regexp("[ab]{1000}c", text)',
        'regexp(join("a{1,1000}", items), "a")',
        "eval(text)",
    ],
)
def test_work_on_large_values_is_paid_for(text):
    assert parse(text).evaluate(Ad({"text": "a" * 100_000, "items": ["b"] * 5000})) is ERROR


def test_a_pattern_does_not_backtrack():
    assert parse('regexp("^(a+)+$", text)').evaluate(Ad({"text": "a" * 5000 + "!"})) is False


def test_a_time_format_cannot_ask_for_padding():
    assert parse('formatTime(0, "%999999999d")').evaluate() == "%999999999d"
