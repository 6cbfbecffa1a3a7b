"""Generated expressions, answered by us and by real HTCondor. CLASSAD_SEEDS=first:end chooses other seeds."""

import os

import pytest

from support.classad_generator import BINARY, CALLS, Generator
from support.classad_oracle import NO_ANSWER, SYNTAX_ERROR, ask_htcondor, describe
from towline_core.classad import Ad, ClassAdSyntaxError, parse

pytestmark = pytest.mark.components

SEEDS = range(*map(int, os.environ.get("CLASSAD_SEEDS", "0:6000").split(":")))


def our_answer(text, *sides):
    try:
        expression = parse(text)
    except ClassAdSyntaxError:
        return SYNTAX_ERROR
    return describe(expression.evaluate(*(Ad({name: parse(side[name]) for name in side}) for side in sides)))


def differences(cases):
    answers = ask_htcondor(cases)
    assert answers.count(NO_ANSWER) <= len(cases) // 100
    return [
        {"case": case, "htcondor": theirs, "ours": ours}
        for case, theirs in zip(cases, answers, strict=True)
        if theirs != NO_ANSWER and (ours := our_answer(*case)) != theirs
    ]


@pytest.mark.thorough
def test_whole_expressions_over_two_ads():
    assert differences([Generator(seed).case() for seed in SEEDS]) == []


def test_each_function_on_its_own():
    calls = {Generator(f"{call} {seed}").call_to(call, depth=0) for call in CALLS for seed in SEEDS[::30]}
    assert differences([(text, {}, {}) for text in sorted(calls)]) == []


def test_each_operator_on_each_pair_of_types():
    operands = """undefined error true false 0 -7 65 9223372036854775807 -9223372036854775808 0.0 -2.5 1e308
        real("nan") "" "a" "A" "_" "\u00e9" "\u00c9" {1} [a=1]""".split()  # noqa: SIM905
    texts = [
        f"({left}) {operator} ({right})" for operator in [*BINARY, "?:"] for left in operands for right in operands
    ]
    texts += [f"{operator}({operand})" for operator in "-+!~" for operand in operands]
    assert differences([(text, {}, {}) for text in texts]) == []
