"""The workflows under examples/, run as their READMEs say."""

import contextlib
import math
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.commands import Towline, lines_of

pytestmark = pytest.mark.components

EXAMPLES = Path(__file__).parents[2] / "examples"


def copy(example, folder):
    """Without what an earlier run left there."""
    left = [line.strip("/") for line in lines_of(EXAMPLES / example / ".gitignore")]
    shutil.copytree(EXAMPLES / example, folder, ignore=shutil.ignore_patterns(*left), dirs_exist_ok=True)


def output_of(towline, *command):
    done = subprocess.run(command, cwd=towline.work, env=towline.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_genomics_gives_the_same_result_by_hand_locally_and_across_slurm(tmp_path, slurm):
    by_hand = re.findall(r"```sh\n(.*?)```", (EXAMPLES / "genomics/README.md").read_text(), re.S)[-1]
    merged = {}
    for way in ("hand", "local", "sandbox"):
        with contextlib.closing(Towline(tmp_path / way, **slurm.env)) as towline:
            copy("genomics", towline.work)
            output_of(towline, "./make_reads.py")
            if way == "hand":
                output_of(towline, "sh", "-ec", by_hand)
            else:
                towline("run", "pipeline.dag", *(["--site", EXAMPLES / "sweep/slurm.toml"] * (way != "local")))
                assert [task["site"] == "local" for task in towline.json("tasks", 1)] == [way == "local"] * 6
            merged[way] = lines_of(towline.work / "merged.sam")
    assert merged["local"] == merged["sandbox"] == merged["hand"]
    assert slurm.jobs() == []

    alignments = [line.split("\t") for line in merged["hand"] if not line.startswith("@")]
    assert len({name for name, *_ in alignments}) == 4000
    assert sum(name.endswith(f"_from_{position}") for name, _, _, position, *_ in alignments) > 3800


@pytest.mark.thorough
def test_the_sweep_agrees_with_theory_and_ends_in_a_plot(towline, tmp_path):
    copy("epidemic", towline.work)
    towline.env["MPLCONFIGDIR"] = str(tmp_path / "matplotlib")
    curves = re.findall(r"R0 = (.*): (.*)", output_of(towline, sys.executable, "sweep.py"))
    assert [r0 for r0, _ in curves] == ["4", "2.5", "1.5"]
    for r0, curve in curves:
        expected = [final_size(float(r0), 1 - tenths / 10) for tenths in range(10)]
        assert [int(share[:-1]) / 100 for share in curve.split()] == pytest.approx(expected, abs=0.08)
    assert (towline.work / "outbreaks.png").read_bytes().startswith(b"\x89PNG")


def final_size(r0, susceptible):
    ill = susceptible
    for _ in range(1000):
        ill = susceptible * (1 - math.exp(-r0 * ill))
    return ill


def test_the_mpi_step_gives_the_exact_solution(towline):
    copy("heat", towline.work)
    said = output_of(towline, sys.executable, "workflow.py").splitlines()
    # Fifty steps spread each cell's heat as a hundred tosses of a coin would.
    exact = [sum(100 * math.comb(100, 50 + abs(cell - hot)) for hot in range(55, 65)) / 2**100 for cell in range(120)]
    assert list(map(float, lines_of(towline.work / "end.txt"))) == pytest.approx(exact, abs=1e-5)
    assert said[2].endswith("4 ranks")
    assert said[-1] == f"peak {max(exact):.1f}, total 1000"
