"""How a Slurm array script is read. The expected values follow sbatch's manual."""

import subprocess
from pathlib import Path

import pytest

from towline._each.arrays import Array
from towline._each.batch_script import names_an_array
from towline._each.indexes import Indexes, parse_indexes
from towline._each.launcher import SRUN
from towline._each.work import Needs
from towline._warnings import TowlineWarning
from towline_core.errors import InputError
from towline_wire.units import GB, MB


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def array(options, body="", indexes="3,5", **flags):
    Path("job.sh").write_text(f"#!/bin/sh\n\n# about\n#SBATCH {options}\n{body}\n")
    return Array(["job.sh"], indexes and parse_indexes(indexes), Needs(**flags))


def last_task(work):
    (part,) = work.describe(7).parts
    return list(part.fill(part.template))[-1]


def run(work, scratch):
    task = last_task(work)
    pilots = {"TOWLINE_ATTEMPT": "2", "_CONDOR_SCRATCH_DIR": str(scratch), "PATH": "/usr/bin:/bin", "OURS": "1"}
    env = pilots | task["inherited_env"] | task["env"]
    return subprocess.run([task["executable"], *task["args"]], env=env, check=True, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("text", "indexes"),
    [
        ("0-15:4%2", Indexes([0, 4, 8, 12], 4, 2)),
        ("6,0,16-17,6", Indexes([0, 6, 16, 17], 1, None)),
        ("[1-2]%0", Indexes([1, 2], 1, None)),
    ],
)
def test_indexes(text, indexes):
    assert parse_indexes(text) == indexes


@pytest.mark.parametrize("text", ["", "5-1", "1-4:0", "1-", "a", "1%", "1,,2", "-1", "1-9999999999"])
def test_wrong_indexes(text):
    with pytest.raises(ValueError, match=r"index|limit"):
        parse_indexes(text)


@pytest.mark.parametrize(
    ("options", "needs"),
    [
        ("-c4 --mem 2G # -c 8", {"cpus": 4, "memory": 2 * GB}),
        ("-n 2 --cpus-per-t=3 --mem-per-cpu=100 -N 1-2", {"cpus": 6, "memory": 600 * MB}),
        ("--gres=gpu --mem=0 -t 0 --tmp=1G", {"cpus": 1, "gpus": 1, "disk": GB}),
        ("-G 2 --cpus-per-gpu=3 --mem-per-gpu=1G", {"cpus": 6, "gpus": 2, "memory": 2 * GB}),
        ("-n2 --gpus-per-task=2", {"cpus": 2, "gpus": 4}),
        ("-t 90", {"cpus": 1, "max_runtime": 5400}),
        ("-t 9 -t 1:01", {"cpus": 1, "max_runtime": 120}),
        ("--time=1:02:00", {"cpus": 1, "max_runtime": 3720}),
        ("--time=1-2", {"cpus": 1, "max_runtime": 93600}),
        ("--time=1-2:03", {"cpus": 1, "max_runtime": 93780}),
    ],
)
def test_needs(options, needs):
    task = last_task(array(options))
    assert {key: task[key] for key in ("cpus", "memory", "disk", "gpus", "max_runtime") if key in task} == needs


def test_flags_beat_variables_which_beat_the_script(monkeypatch):
    monkeypatch.setenv("SBATCH_MEM_PER_CPU", "1G")
    monkeypatch.setenv("SBATCH_TIMELIMIT", "2")
    work = array("-a 1-9%4 -c 8 --mem=64G -t 60 --gres=gpu:4", indexes=None, cpus=2, gpus=0, max_runtime=5)
    assert (names_an_array("job.sh"), work.count) == (True, 9)
    assert work.needs == Needs(cpus=2, memory=2 * GB, gpus=0, max_runtime=5, max_materialize=4)
    assert last_task(work)["env"]["SLURM_CPUS_PER_TASK"] == "2"


@pytest.mark.parametrize(
    ("options", "stdout", "stderr"),
    [
        ("", "slurm-7_5.out", "slurm-7_5.out"),
        ("-e %x.%j", "slurm-7_5.out", "job.sh.7000001"),
        ("-J 'a #b' -o \"%x/%3A_%2a%%%z\" -e e\\ %a", "a #b/007_05%%z", "e 5"),
    ],
)
def test_names_of_files(options, stdout, stderr):
    task = last_task(array(options))
    assert (task["stdout"], task["stderr"]) == (stdout, stderr)


def test_files_that_only_the_node_can_open_as_slurm_would(tmp_path):
    Path("in.5").write_text("read\n")
    work = array("-i in.%a -o logs/%N --open-mode=append", "cat; echo $SLURMD_NODENAME $SLURM_RESTART_COUNT >&2")
    run(work, tmp_path)
    run(work, tmp_path)
    (log,) = Path("logs").iterdir()
    assert log.read_text() == f"read\n{log.name} 1\n" * 2


def test_export_names_all_that_goes_along(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("OURS", "NAMED", "GIVEN"):
        monkeypatch.setenv(name, "1")
    body = "echo $OURS,$NAMED,$GIVEN,$SLURM_ARRAY_TASK_ID"
    assert run(array("--export=NAMED,GIVEN='a b'", body), tmp_path).stdout.endswith(",1,a b,5\n")
    assert run(array("--export=ALL,GIVEN=2", body), tmp_path).stdout == "1,1,2,5\n"


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("-n1 -c 2 --exclusive --mem 1G -u echo -n 3", "3"),
        ("echo", "srun: under towline, srun starts one process, not 2"),
        ("-n 1 -o file echo", "srun: under towline, srun does not take -o"),
    ],
)
def test_srun_runs_one_process_or_says_why_not(words, said):
    argv = ["/bin/sh", "-c", SRUN, "srun", *words.split()]
    done = subprocess.run(argv, env={"SLURM_NTASKS": "2", "PATH": "/bin"}, capture_output=True, text=True)
    assert (done.stdout + done.stderr).startswith(said)
    assert (done.returncode == 0) == (said == "3")


def test_what_is_ignored_is_named():
    with pytest.warns(TowlineWarning) as caught:
        work = array("-p big --exclusive --gres=gpu:a100:2,lic:1 -o log", "scancel $SLURM_JOB_ID\n#SBATCH -c 9")
    assert (work.needs.cpus, work.needs.gpus) == (1, 2)
    said = "\n".join(str(each.message) for each in caught)
    for words in (
        "-p, --exclusive, line 6 (which follows",
        "--gres=lic",
        "type a100",
        "uses scancel",
        "overwrites log",
    ):
        assert words in said


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ("-t soon", "-t: 'soon' is not a time"),
        ("--mem=lots", "--mem: 'lots' is not a size"),
        ("--mem=1 --mem-per-cpu=1", "--mem-per-cpu: it contradicts --mem"),
        ("-c 0", "-c: '0' is not a whole number"),
        ("-N 2", "-N: each task of an array runs on one node"),
        ("--cpus=2", "--cpus is ambiguous"),
        ("-J my job", "'job' is no option"),
        ("-J 'my job", "the quote in 'my job is never closed"),
        ("--output", "--output lacks its value"),
        ("-D ~/absent", "-D: there is no folder ~/absent; sbatch expands no"),
    ],
)
def test_a_wrong_directive_is_told_with_its_line(options, error):
    with pytest.raises(InputError, match=f"^job.sh:4: {error}"):
        array(options)


@pytest.mark.parametrize(
    ("content", "error"), [(b"echo\n", "begins with #!"), (b"#!/bin/sh\r\n", "dos2unix"), (None, "there is no script")]
)
def test_what_sbatch_would_not_run(content, error):
    if content:
        Path("job.sh").write_bytes(content)
    with pytest.raises(InputError, match=error):
        Array(["job.sh"], parse_indexes("1"), Needs())


def test_a_command_may_stand_for_the_script(tmp_path):
    work = Array(["echo $SLURM_ARRAY_TASK_ID", "x"], parse_indexes("4"), Needs())
    assert run(work, tmp_path).stdout == "4 x\n"
