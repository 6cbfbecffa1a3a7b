"""Real people's submit files, with the tasks that condor_submit made of them. They are kept outside the project."""

import json
from itertools import islice
from pathlib import Path

import pytest

from towline_core.submit import preview, read_submit_file

CASES = Path(__file__).resolve().parents[4] / "shared" / "cases" / "submit-files"


@pytest.mark.parametrize("answer", sorted(CASES.glob("*/expected.json")), ids=lambda path: path.parent.name)
def test_a_public_file_expands_as_under_htcondor(answer):
    expected = json.loads(answer.read_text())
    bundle = read_submit_file(Path(expected["file"]), folder=answer.parent, environ={})
    assert bundle.count == expected["count"]
    assert list(islice(preview(bundle), 5)) == expected["tasks"]
