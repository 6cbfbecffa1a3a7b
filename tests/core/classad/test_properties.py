"""Laws that hold for every input, tried on seeded ones."""

from hypothesis import given, settings
from hypothesis import strategies as st

from support.classad_fuzzing import check_seed, check_text
from support.classad_generator import Generator
from support.classad_oracle import describe
from towline_core.classad import ERROR, UNDEFINED, Ad, format_value, is_true, parse

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)

texts = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=8)
scalars = st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats() | texts | st.sampled_from([UNDEFINED, ERROR])
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts.map(str.lower), inner, max_size=3),
    max_leaves=6,
)


def generated(count):
    for seed in range(count):
        text, *sides = Generator(seed).case()
        yield parse(text), *({name: parse(source) for name, source in side.items()} for side in sides)


@seeded
@given(values)
def test_a_formatted_value_evaluates_to_itself(value):
    assert describe(parse(format_value(value)).evaluate()) == describe(value)


@seeded
@given(scalars, scalars)
def test_identity_always_gives_a_boolean_and_negation_swaps_and_with_or(a, b):
    ad = Ad({"a": a, "b": b})
    assert parse("(a =?= b) == !(b =!= a)").evaluate(ad) is True
    assert parse("!(a && b) =?= (!a || !b)").evaluate(ad) is True


@seeded
@given(st.text(max_size=20) | st.text("a1 .\"'\\()[]{}?:=!-,;/*", max_size=12), st.booleans())
def test_any_text_parses_or_is_refused(text, old_syntax):
    expression = check_text(text, old_syntax)
    assert expression is None or parse(str(expression)) == expression


def test_hostile_ads_never_raise():
    assert sum(check_seed(seed) for seed in range(400)) > 200


def test_an_expression_is_true_exactly_when_all_its_clauses_are():
    for expression, my, target in generated(500):
        both = parse(f"({expression}) && (a ?: 1) && (true && {my.get('b', 'true')})")
        ads = Ad(my), Ad(target)
        assert is_true(both.evaluate(*ads)) == all(is_true(clause.evaluate(*ads)) for clause in both.clauses())


def test_attributes_outside_the_references_do_not_matter():
    """The matchmaker relies on this when it lets tasks share one decision."""
    for expression, my, target in generated(1000):
        read, pending = set(), [expression]
        while pending and not pending[-1].volatile:
            names = {name.lower() for _, name in pending.pop().references()} - read
            read |= names
            pending += [stored for side in (my, target) for name, stored in side.items() if name.lower() in names]
        if not pending:
            cut = (Ad({name: side[name] for name in side if name.lower() in read}) for side in (my, target))
            assert describe(expression.evaluate(*cut)) == describe(expression.evaluate(Ad(my), Ad(target)))
