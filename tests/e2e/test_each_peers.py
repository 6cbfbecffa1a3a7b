"""`towline each` beside real GNU parallel and real sbatch."""

import os
import re
import shutil
import subprocess

import pytest

from support.commands import eventually
from support.sweep import write_site

pytestmark = pytest.mark.components

NAMES = ["a b.txt", "it's.tar.gz", 'say "hi".txt', "d ir/$(id) `id`;*.x", "d.ir/no dot", ".hid", "é\\.txt"]
BROKEN = "two\nlines"  # after :::, parallel would split it
EVERY_PLACEHOLDER = "gzip -n <{1} >{1.}.{3}; printf '[%s]' {} {.} {/} {//} {/.} {#} {2} {1/.} {-1}"

SCRIPT = """#!/bin/bash -e
#SBATCH --job-name="my sweep" --partition=batch  # a comment
#SBATCH --array=1-2
#SBATCH -c2 --mem-per-cpu 100 -n 1
#SBATCH --time=5:00 --export=ALL,GIVEN=script
#SBATCH --chdir=data
#SBATCH --output=%x-%A_%3a.out
 #SBATCH --error=indented

#SBATCH -e %u.%a.err
line=$(sed -n "$((SLURM_ARRAY_TASK_ID + 1))p" samples.txt)
#SBATCH --output=late
srun tr a-z A-Z <<<"$line $1" >"result $SLURM_ARRAY_TASK_ID"
echo "$GIVEN $INHERITED ${PWD#"$SLURM_SUBMIT_DIR"} job=$SLURM_ARRAY_JOB_ID." >&2
for name in ARRAY_TASK_{ID,COUNT,MIN,MAX,STEP} JOB_{NAME,NUM_NODES,USER,CPUS_PER_NODE} CPUS_{PER_TASK,ON_NODE} \\
    NTASKS NPROCS NNODES TASKS_PER_NODE MEM_PER_{CPU,NODE} PROCID LOCALID NODEID SUBMIT_HOST RESTART_COUNT; do
    echo "$name=$(printenv "SLURM_$name")"
done
test "$SLURM_JOB_ID" -a "$SLURM_JOB_NODELIST" -a "$SLURMD_NODENAME"
"""


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("words", "stdin"),
    [
        ([EVERY_PLACEHOLDER, ":::", *NAMES, ":::+", *"1234567", ":::", "x y", "z"], ""),
        (["-0", "md5sum"], "\0".join([*NAMES, BROKEN, ""])),
        (["--colsep", ",", "cp {1} {2}; printf '[%s]' {}", "::::", "-"], "a b.txt , c'd\nit's.tar.gz,e f\n"),
    ],
    ids=["lists", "nuls", "columns"],
)
def test_gnu_parallel_gives_the_same_output_and_files(towline, tmp_path, words, stdin):
    for name in (*NAMES, BROKEN):
        towline.write(name, name)
    theirs = shutil.copytree(towline.work, tmp_path / "theirs")
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "PARALLEL_SHELL": "/bin/bash"}
    options = {"cwd": theirs, "env": env, "input": stdin, "text": True, "capture_output": True, "check": True}
    expected = subprocess.run(["parallel", "-k", *words], **options).stdout
    assert "a b.txt" in expected
    assert towline("each", "-k", *words, stdin=stdin).stdout == expected
    assert files_in(towline.work) == files_in(theirs)


@pytest.mark.parametrize(
    ("script", "through_slurm"),
    [(SCRIPT, True), ('#!/bin/sh\necho "$SLURM_ARRAY_TASK_ID $SLURM_JOB_NAME"; echo "$1" >&2\n', False)],
    ids=["directives", "defaults"],
)
def test_sbatch_gives_the_same_files(towline, slurm, tmp_path, script, through_slurm):
    towline.env |= {**slurm.env, "GIVEN": "shell", "INHERITED": "shell"}
    towline.write("job.sh", script).chmod(0o644)
    towline.write("data/samples.txt", "".join(f"sample {number}\n" for number in range(10)))
    place = ["--site", write_site(towline)] if through_slurm else []
    theirs = shutil.copytree(towline.work, tmp_path / "theirs")
    words = ["--array", "0-6:3,7%3", "job.sh", "a b"]
    submitted = subprocess.check_output(["sbatch", "--parsable", *words], cwd=theirs, env=towline.env, text=True)
    assert towline("each", "--json", *place, *words).stdout.count('"states": {"done": 4}') == 1
    eventually(lambda: slurm.jobs() == [])
    job = submitted.strip()
    expected = {
        re.sub(f"-{job}_", "-1_", name): content.replace(f"job={job}.".encode(), b"job=1.")
        for name, content in files_in(theirs).items()
    }
    assert len(expected) == (15 if through_slurm else 6)
    assert files_in(towline.work) == expected
