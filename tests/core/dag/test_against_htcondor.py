"""Seeded DAG files, judged by Towline and by the real condor_dag_checker."""

import json
import random
import shutil
import subprocess
from pathlib import Path

import pytest

from support.dags import jobs, read
from towline_core.errors import InputError

pytestmark = pytest.mark.components

ENVIRONMENT = {"CONDOR_CONFIG": "/dev/null", "_CONDOR_NETWORK_INTERFACE": "127.0.0.1", "_CONDOR_NO_DNS": "true"}
NAMES = ["A", "b", "c.1", "D-2", "E_", "S"]
LINES = [
    "retry {node} 2 unless-exit 3",
    'VARS {node} append x = "a \\"b\\"" +y="1"',
    "SCRIPT DEFER 1 2 post {node} s.sh $JOB",
    "PRIORITY ALL_NODES -3",
    "CATEGORY {node} +c\nMAXJOBS +c 2",
    "ABORT-DAG-ON {node} 3 RETURN 1",
    "PRE_SKIP {node} 1",
    "JOB extra{number} {{\n executable = e\n}} DIR .",
    "// a comment",
]


def seeded_dag(dice):
    lines = [*jobs(" ".join(NAMES[:-1])).splitlines(), "SPLICE S inner.dag"]
    for number in range(4):
        names = dice.sample(NAMES, 3)
        names.sort(key=NAMES.index, reverse=dice.random() < 0.1)
        cut = dice.choice([1, 2])
        lines.append(f"PARENT {' '.join(names[:cut])} \\\n child {' '.join(names[cut:])}")
        node = "nobody" if dice.random() < 0.03 else dice.choice(NAMES[:-1])
        lines.append(dice.choice(LINES).format(node=node, number=number))
    return "\n".join(lines) + "\n"


def test_both_accept_the_same_files_and_find_as_many_nodes(tmp_path):
    """The checker's counts of edges and levels are too low for some graphs, so they are no reference."""
    beside = shutil.which("condor_submit")
    assert beside, "condor_submit is not on PATH"
    program = Path(beside).resolve().with_name("condor_dag_checker")
    verdicts = set()
    for seed in range(40):
        text = seeded_dag(random.Random(seed))
        try:
            dag = read(tmp_path, text, inner=jobs("X Y Z") + "PARENT X CHILD Y Z\n")
            ours = len(list(dag.nodes()))
        except InputError:
            ours = None
        command = [program, "-json", "-NoJoinNodes", "top.dag"]
        run = subprocess.run(command, cwd=tmp_path, env=ENVIRONMENT, capture_output=True, text=True, timeout=60)
        found = None if run.returncode else json.loads(run.stdout)[0]
        assert ours == (found and found["TotalNodes"]), text + run.stdout
        verdicts.add(ours is None)
    assert verdicts == {True, False}
