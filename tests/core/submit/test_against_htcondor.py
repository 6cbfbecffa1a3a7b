"""Seeded files, expanded by Towline and by a dry run of the real condor_submit."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from support.submit_files import FileMaker, tasks_of
from towline_core import classad
from towline_core.errors import InputError
from towline_core.submit import read_submit_file
from towline_wire.units import KB, MB

pytestmark = pytest.mark.components

ENVIRONMENT = {
    "CONDOR_CONFIG": "/dev/null",
    "_CONDOR_NETWORK_INTERFACE": "127.0.0.1",
    "_CONDOR_NO_DNS": "true",
    "_CONDOR_DEFAULT_DOMAIN_NAME": "localdomain",
    "SOME": "value",
}


class CondorCrashedError(Exception):
    """condor_submit 25.7 corrupts its heap on about one of these files in 400, and then has no answer."""


def condor_tasks(folder):
    """None if HTCondor rejects the file."""
    program = shutil.which("condor_submit")
    assert program, "condor_submit is not on PATH"
    command = [program, "-disable", "-dry-run:full,cluster=1", "-", "-file", "job.sub"]
    run = subprocess.run(command, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True, timeout=60)
    if run.returncode < 0:
        raise CondorCrashedError
    if run.returncode:
        return None
    ads = [dict(re.findall(r"^(\w+) = (.*)$", ad, re.MULTILINE)) for ad in run.stdout.split("\n\n")]
    return [from_ad({name.lower(): text for name, text in ad.items()}) for ad in ads if "ProcId" in ad]


def from_ad(ad):
    def value(name, default=None):
        found = classad.parse(ad[name], old_syntax=True).evaluate() if name in ad else default
        return default if found is classad.UNDEFINED or found == "/dev/null" else found

    def amount(name, default):
        return None if ad[name].startswith(default) else -int(-value(name) // 1)

    return {
        "args": split_words(value("arguments")) if value("arguments") else value("args", "").split(),
        "env": dict(word.split("=", 1) for word in split_words(value("environment", ""))),
        "stdout": value("out"),
        "stderr": value("err"),
        "inputs": [name for name in value("transferinput", "").split(",") if name],
        "outputs": [name for name in value("transferoutput", "").split(",") if name],
        "cpus": value("requestcpus"),
        "memory": amount("requestmemory", "128"),
        "disk": amount("requestdisk", "MAX"),
        "priority": value("jobprio"),
        "label": value("label"),
    }


def split_words(text):
    words = re.findall(r"(?:'(?:[^']|'')*+'|[^\s'])+", text)
    return [re.sub(r"'((?:[^']|'')*+)'", lambda quoted: quoted[1].replace("''", "'"), word) for word in words]


def towline_tasks(folder):
    try:
        bundle = read_submit_file(Path("job.sub"), folder=folder, environ=ENVIRONMENT)
    except InputError:
        return None
    return [from_task(task) for task in tasks_of(bundle)]


def from_task(task):
    labels = [classad.parse(text).evaluate() for text in task.get("attributes", {}).values()]
    return {
        "args": task.get("args", []),
        "env": task.get("env", {}),
        "stdout": task.get("stdout"),
        "stderr": task.get("stderr"),
        "inputs": task.get("inputs", []),
        "outputs": task.get("outputs") or [],
        "cpus": task.get("cpus", 1),
        "memory": task["memory"] // MB if "memory" in task else None,
        "disk": task["disk"] // KB if "disk" in task else None,
        "priority": task.get("priority", 0),
        "label": labels[0] if labels else None,
    }


@pytest.mark.parametrize("batch", [0, *(pytest.param(batch, marks=pytest.mark.thorough) for batch in (1, 2, 3))])
def test_seeded_files_give_the_same_tasks(tmp_path, batch):
    accepted = 0
    for seed in range(batch * 100, batch * 100 + 100):
        text = FileMaker(seed).file()
        (tmp_path / "job.sub").write_text(text)
        try:
            expected = condor_tasks(tmp_path)
        except CondorCrashedError:
            continue
        assert towline_tasks(tmp_path) == expected, f"seed {seed}:\n{text}"
        accepted += expected is not None
    assert accepted > 60


@pytest.mark.parametrize(
    "items", ["*.dat", "files *.dat", "dirs d*", "any d* *.dat", "[19]*.dat", "[1:] */*", "[^a].dat"]
)
def test_matching_finds_the_same_names_in_the_same_order(tmp_path, items):
    for name in ("d1", "d1-x", "d2.dat"):
        (tmp_path / name).mkdir()
    for name in ("a.dat", "B.dat", "10.dat", "9.dat", ".hidden.dat", "d1/z", "d1-x/z", "d1/y"):
        (tmp_path / name).touch()
    (tmp_path / "job.sub").write_text(f"executable = /bin/true\narguments = $(Item) $(Row)\nqueue matching {items}\n")
    expected = condor_tasks(tmp_path)
    assert expected
    assert towline_tasks(tmp_path) == expected
