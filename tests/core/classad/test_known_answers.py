"""The public face, against answers that were recorded from HTCondor 25.14.1."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from support.classad_oracle import describe
from towline import classad
from towline_core.errors import InputError

CASES = [json.loads(line) for line in Path(__file__).with_name("classads.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["expr"][:40])
def test_agrees_with_htcondor_in_value_and_type(case):
    expected = case["value"]
    if isinstance(expected, dict):
        expected = {"undefined": classad.UNDEFINED, "error": classad.ERROR}[expected["special"]]
    assert describe(classad.evaluate(case["expr"], case["my"], case["target"])) == describe(expected)


def test_the_public_names():
    assert classad.__all__ == ["ERROR", "UNDEFINED", "evaluate"]


def test_lists_and_dicts_go_in_and_come_out():
    gpus = [{"Capability": 8.0, "Ids": [0, 1]}, {"Capability": 6.1}]
    assert classad.evaluate("Gpus", target={"Gpus": gpus}) == gpus
    assert classad.evaluate("[Best = max(TARGET.Gpus.Capability)]", target={"Gpus": gpus}) == {"Best": 8.0}


def test_a_string_in_an_ad_is_never_parsed():
    assert classad.evaluate("a", {"a": "1 + 1"}) == "1 + 1"


def test_neither_special_value_passes_for_a_match():
    assert not classad.evaluate("Memory > 1")
    assert not classad.evaluate("1 / 0")


def test_bad_text_is_an_input_error():
    with pytest.raises(InputError, match="expected a value"):
        classad.evaluate("Memory >")


def test_re2_is_loaded_only_for_a_pattern():
    script = """if True:
        import sys
        from towline.classad import evaluate
        assert evaluate("1 < 2") and "re2" not in sys.modules
        assert evaluate('regexp("a", "a")') and "re2" in sys.modules
    """
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
