import pytest

from towline_core.classad import parse


@pytest.mark.parametrize(
    ("text", "clauses"),
    [
        ("((a) && (b && (c || d))) && !(e && f)", ["a", "b", "c || d", "!(e && f)"]),
        ("a && b || c", ["a && b || c"]),
        ("a && b ? c : d", ["a && b ? c : d"]),
    ],
)
def test_clauses(text, clauses):
    assert [str(clause) for clause in parse(text).clauses()] == clauses


@pytest.mark.parametrize(
    ("text", "references"),
    [
        ("Memory > my.RequestMemory && TARGET.Disk", {("", "Memory"), ("my", "RequestMemory"), ("target", "Disk")}),
        ('MY["a"] + other.b + self.c', {("my", "a"), ("target", "b"), ("my", "c")}),
        ("size([a = 1; b = a + c])", {("", "c")}),
        ("TARGET.Gpu.Capability", {("target", "Gpu"), ("", "Capability")}),
        ('member(Site, {"a", b})', {("", "Site"), ("", "b")}),
    ],
)
def test_references(text, references):
    assert parse(text).references() == references


@pytest.mark.parametrize(
    "text", ["time()", "1 + Random(5)", "MY.currenttime", 'eval("1")', "formatTime()", "[a = absTime()]", "MY[name]"]
)
def test_volatile(text):
    assert parse(text).volatile


@pytest.mark.parametrize("text", ["Time > 1", "formatTime(0)", '"time()"', 'MY["a"] < TARGET.b'])
def test_not_volatile(text):
    assert not parse(text).volatile


def test_unknown_functions_are_named_once_in_order():
    text = 'regex("a", b) && IfThenElse(contains(c), regex(1), countMatches(a, eval(b)))'
    assert parse(text).unknown_functions() == ["regex", "contains"]


def test_refused_patterns():
    text = 'regexp("^(?!gpu)", a) || regexp("^gpu", a) || regexp(b, a) || regexp("a # (", a, "x") || replace("(", a, b)'
    assert parse(text).refused_patterns() == ["^(?!gpu)", "("]
