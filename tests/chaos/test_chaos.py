"""The short form of `make chaos`. It is a process of its own, because it adopts and ends all its descendants."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets a process keep track of its descendants")
@pytest.mark.timeout(900)
def test_nothing_is_lost_through_faults_of_processes_and_of_the_network(tmp_path):
    folders = filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")])
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(folders), "TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-m", "chaos", "--short", "--seed=1"], env=env) as run:
        try:
            assert run.wait() == 0
        finally:
            run.terminate()
