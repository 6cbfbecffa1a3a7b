import pytest

from towline_core.classad import ClassAdSyntaxError, parse


@pytest.mark.parametrize(
    ("text", "at", "advice"),
    [
        ('OpSys = "LINUX"', "=", "Did you mean ==?"),
        ("(a = 1)", "=", "Did you mean ==?"),
        ("OpSys == \u201cLINUX\u201d", "\u201c", "straight quotes"),
        ("a \u2013 1", "\u2013", "plain minus"),
        ("a\u00a0> 1", "\u00a0", "plain space"),
        ("Memory => 4", "=", ">="),
        ("Memory =< 4", "=", "<="),
        ("a <> b", ">", "!="),
        ("a === b", "= b", "=="),
        ('a =~ "x"', "=", "regexp"),
        ("2 ** 3", "* 3", "pow"),
        ("Memory > 4GB", "GB", "no units"),
        ("a and b", "and", "&&"),
        ("not a", "a", "!"),
        ("a > 1 b > 2", "b", "missing"),
        ("a > 1 # why", "#", "line of its own"),
        ("a > 1 // why", "//", "line of its own"),
        ("Memory > $(size)", "$", "Macros"),
        ("alice@example.org", "@", "double quotes"),
        ("(a && (b || c)", "(a", "closing )"),
        ("{1, 2", "{", "closing }"),
        ('a == "b', '"', 'closing "'),
        ("a /* b", "/*", "closing */"),
        ("a == 010", "010", "Drop the zero"),
        ("a < 9223372036854775808", "92", "64 bits"),
        ('"a\\0"', '"', "NUL"),
        ("a ? b c", "c", "the : that goes with ?"),
        ("a)", ")", "expected an operator"),
        ("", "", "empty"),
    ],
)
def test_an_error_points_at_the_fault_and_advises(text, at, advice):
    with pytest.raises(ClassAdSyntaxError) as caught:
        parse(text)
    assert caught.value.offset == text.index(at)
    assert advice in str(caught.value)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (r'"a\tb\\\"\101\q"', 'a\tb\\"Aq'),
        (r'"\303\251"', "\u00e9"),
        ('"a" "b"', "ab"),
        ("1 /* one */ + // more\n 2", 3),
        ("['a b' = 1; 'true' = 2;].'a b'", 1),
        ("[a = 1; A = 2]", {"a": 2}),
        ("-9223372036854775808", -(2**63)),
        ("1 ?: 2 + 3", 4),
        ("-nosuch ? : 2", -2),
        ("1 ? 2 : 3 ? 4 : 5", 2),
        ("1 | 2 ^ 3 & 6 << 1 + 1", 3),
    ],
)
def test_forms_of_writing(text, value):
    assert parse(text).evaluate() == value


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (r'"\d+\.edu"', r"\d+\.edu"),
        (r'"a\\b\n"', r"a\\b\n"),
        (r'"say \"hi\""', 'say "hi"'),
        (r'"C:\data\"', "C:\\data\\"),
        (r'regexp("^\d+$", "42")', True),
    ],
)
def test_the_old_syntax_keeps_backslashes_and_prints_in_the_new(text, value):
    expression = parse(text, old_syntax=True)
    assert expression.evaluate() == value
    assert parse(str(expression)).evaluate() == value


def test_the_cache_tells_the_syntaxes_apart():
    assert parse(r'"\t"') != parse(r'"\t"', old_syntax=True)
    assert parse(r'"\t"') is parse(r'"\t"')


@pytest.mark.parametrize("text", ["--0", "- -1", "-0.0", "1e999", "1 . e5", "'is'(.a)"])
def test_awkward_forms_print_back_to_the_same_tree(text):
    assert parse(str(parse(text))).tree == parse(text).tree


def test_printing_evens_out_spaces_and_keeps_parentheses():
    text = '(TARGET.Memory>=2.50&&!a)||f( {1,"x"} ,[b=c[0]])isnt UNDEFINED?-x:y?:1'
    assert str(parse(text)) == '(TARGET.Memory >= 2.5 && !a) || f({1, "x"}, [b = c[0]]) =!= undefined ? -x : y ?: 1'
