"""The load generator still speaks the protocol. Nothing here is about speed."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.thorough
def test_simulated_pilots_finish_tasks_and_keep_their_leases_through_a_restart(tmp_path):
    sizes = ["--pilots", "3", "--cores", "4", "--task-seconds", "0.5", "--seconds", "1"]
    run = subprocess.run(
        [sys.executable, "-m", "benchmarks.load", *sizes],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "TMPDIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr
    assert re.search(r"Leases expired +0\n.*every pilot back.*Results stored +[1-9]", run.stdout, re.DOTALL), run.stdout
