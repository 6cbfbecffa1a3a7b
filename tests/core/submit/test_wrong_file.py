"""A file that is no submit file, or is not there."""

from pathlib import Path

import pytest

from towline_core.errors import InputError
from towline_core.submit import read_submit_file


@pytest.mark.parametrize(
    ("text", "named", "fix"),
    [
        ("#!/bin/sh\necho hi", "sweep.sub", "towline each './sweep.sub {}'"),
        ("#!/bin/sh\nA=1", "sweep.sub", "This is a script"),
        ("#!/bin/bash\n#SBATCH -t 5\nsrun a", "sweep.sub", "towline each --array"),
        ("#!/bin/sh\narguments a\nqueue", "sweep.sub", "key = value"),
        ("#!/usr/bin/env condor_submit\nexecutable = a", "sweep.sub", "End the file with: queue"),
        ("", "sweep", "Did you mean sweep.sub?"),
        ("", "swep.sub", "Did you mean sweep.sub?"),
        ("", "nowhere/sweep.sub", "Check the path."),
    ],
)
def test_the_fix_fits_the_mistake(tmp_path, text, named, fix):
    (tmp_path / "sweep.sub").write_text(text)
    with pytest.raises(InputError) as caught:
        read_submit_file(Path(named), folder=tmp_path)
    assert fix in caught.value.fix
