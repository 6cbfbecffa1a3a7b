"""The batch script, run by bash as a batch system would run it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from towline_core.site import Shape, SiteSpec
from towline_sites.script import batch_script
from towline_sites.slurm.options import dialect
from towline_wire.units import MB

SHAPE = Shape(cpus=2, walltime=600)
AWKWARD = "a b 'c' \"d\" $(touch ran) `touch ran` ${x:-$(touch ran)} \\ * é\nEOF\n}"


@pytest.fixture
def start(tmp_path, stand_in):
    def start_script(launch=None, env=(), **keys):
        launch = launch or stand_in.launch(SHAPE)
        spec = SiteSpec("lab", "slurm", (launch.shape,), **keys)
        script = tmp_path / "script"
        script.write_text(batch_script(spec, launch, dialect(launch.shape), tmp_path / "unseen" / "log"))
        (tmp_path / "tmp").mkdir(exist_ok=True)
        path = f"{Path(sys.executable).parent}:{os.defpath}"
        env = {"PATH": path, "HOME": tmp_path, "TMPDIR": tmp_path / "tmp", "SLURMD_NODENAME": "n7", **dict(env)}
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen(["/bin/bash", script], env=env, cwd=tmp_path, text=True, **pipes)

    return start_script


@pytest.fixture
def run(start):
    def run_script(*args, **keys):
        with start(*args, **keys) as script:
            output = script.communicate()[0]
        return script.returncode, output

    return run_script


def test_the_pilot_is_started_as_agreed_and_leaves_nothing(run, stand_in, tmp_path):
    assert run(stand_in.launch(SHAPE, "3", args=["--url", "https://head:1"])) == (3, "stand-in on n7\n")
    [pilot] = stand_in.read("started")
    folder, left = pilot["options"]["--scratch"], pilot["options"]["--walltime"]
    assert pilot["argv"] == [
        *(f"{folder}/pilot.pyz", str(stand_in.reports), "3", "--url", "https://head:1", "--token-file", "-"),
        *("--scratch", folder, "--cpus", "2", "--gpus", "0", "--walltime", left, "--host", "n7"),
    ]
    assert 0 < int(left) <= 600
    assert (pilot["isolated"], pilot["scratch_mode"], Path(folder).parent) == (True, 0o700, tmp_path / "tmp")
    assert list((tmp_path / "tmp").iterdir()) == []


def test_values_stay_text(run, stand_in, tmp_path):
    launch = stand_in.launch(SHAPE, args=["--odd", AWKWARD, "--empty", ""], token=AWKWARD)
    assert run(launch, scratch=f"~/$A/${{A}}b/{AWKWARD}", env={"A": "$(touch ran) *"})[0] == 0
    [pilot] = stand_in.read("started")
    assert (pilot["options"]["--odd"], pilot["options"]["--empty"], pilot["token"]) == (AWKWARD, "", AWKWARD + "\n")
    assert Path(pilot["options"]["--scratch"]).parent == tmp_path / "$(touch ran) *" / "$(touch ran) *b" / AWKWARD
    assert not (tmp_path / "ran").exists()


def test_the_sites_settings_reach_the_pilot_as_text(run, stand_in, tmp_path):
    paths = ("/data", f"/{AWKWARD}/$HOME")
    assert run(setup="A='$(touch ran)'", shared_paths=paths, image_cache=f"~/$A/{AWKWARD}", mpi="srun-pmix")[0] == 0
    env = stand_in.read("started")[0]["env"]
    assert (json.loads(env["TOWLINE_SHARED_PATHS"]), env["TOWLINE_MPI"]) == (list(paths), "srun-pmix")
    assert env["TOWLINE_IMAGE_CACHE"] == f"{tmp_path}/$(touch ran)/{AWKWARD}"
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("setup", ["set -a", "set -xv", "set -euo pipefail", "cat; IFS=/; cd /", "trap true EXIT"])
def test_no_setup_exposes_the_token_or_derails_the_script(run, stand_in, tmp_path, setup):
    status, output = run(setup=setup)
    [pilot] = stand_in.read("started")
    assert (status, pilot["token"]) == (0, "secret-token\n")
    assert "secret-token" not in f"{output} {pilot['env']} {pilot['argv']}"
    assert not [name for name in pilot["env"] if "towline" in name]
    assert list((tmp_path / "tmp").iterdir()) == []


def test_setup_reaches_the_pilot_and_may_source_files_whose_commands_fail(run, stand_in, tmp_path):
    (tmp_path / "rc").write_text("false\nmodule() { false; export LOADED=$2; }\n")
    setup = ". ~/rc\nmodule load gcc  # a comment\nexport PATH=/nowhere WHERE=$HOME/late"
    assert run(setup=setup, python=sys.executable, scratch="$WHERE") == (0, "stand-in on n7\n")
    [pilot] = stand_in.read("started")
    assert (pilot["env"]["LOADED"], pilot["env"]["PATH"]) == ("gcc", "/nowhere")
    assert sorted(pilot["env"]["TOWLINE_SETUP_VARIABLES"].split()) == ["LOADED", "PATH", "WHERE"]
    assert list((tmp_path / "late").iterdir()) == []


def test_time_spent_in_setup_is_not_offered_to_the_pilot(run, stand_in):
    run(setup="SECONDS=500")
    assert int(stand_in.read("started")[0]["options"]["--walltime"]) <= 100


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"setup": "echo oops >&2; false; true"}, "oops\ntowline: the site's setup failed with status 1 at: false"),
        ({"setup": "false && true"}, "setup failed"),
        ({"setup": "exit 0"}, "ended during the setup"),
        ({"setup": ". ~/missing\ntrue"}, "missing: No such file"),
        ({"setup": "echo 'open"}, "setup failed"),
        ({"setup": "SECONDS=601"}, "used up the wall time"),
        ({"python": "/bin/false"}, "python = /bin/false is not Python 3.9 or later on n7"),
        ({"scratch": "$UNSET/x"}, "UNSET: is used in the site file, but is not set"),
        ({"image_cache": "$UNSET/x"}, "image_cache in the site file"),
        ({"scratch": "/dev/null/x"}, "cannot create a folder in /dev/null/x on n7"),
    ],
)
def test_a_failure_before_the_pilot_says_why(run, stand_in, tmp_path, keys, message):
    status, output = run(**keys)
    assert message in output
    assert status != 0
    assert list(stand_in.reports.iterdir()) == list((tmp_path / "tmp").iterdir()) == []


def test_an_old_python3_is_passed_over_for_a_versioned_one(run, stand_in, tmp_path):
    (tmp_path / "python3").write_text("#!/bin/sh\nexit 1\n")
    (tmp_path / "python3.10").write_text(f'#!/bin/sh\nCHOSEN=yes exec "{sys.executable}" "$@"\n')
    for program in tmp_path.glob("python*"):
        program.chmod(0o755)
    run(env={"PATH": tmp_path})
    assert stand_in.read("started")[0]["env"]["CHOSEN"] == "yes"


@pytest.mark.parametrize(
    ("memory", "env", "expected"),
    [
        (5 * MB, {"SLURM_MEM_PER_NODE": "9"}, str(5 * MB)),
        (None, {"SLURM_MEM_PER_NODE": "9000"}, str(9000 * MB)),
        (None, {"SLURM_MEM_PER_CPU": "9"}, str(18 * MB)),
        (None, {"SLURM_MEM_PER_NODE": "0"}, None),
    ],
)
def test_the_pilot_is_told_only_the_memory_that_was_allocated(run, stand_in, memory, env, expected):
    run(stand_in.launch(Shape(2, 60, memory)), env=env)
    assert stand_in.read("started")[0]["options"].get("--memory") == expected


def test_term_is_passed_on_and_the_pilot_is_waited_for(start, stand_in, tmp_path):
    with start(stand_in.launch(SHAPE, "stay")) as script:
        stand_in.read("started")
        script.terminate()
        assert script.wait() == 0
    assert (stand_in.reports / "n7.evicted").exists()
    assert list((tmp_path / "tmp").iterdir()) == []


def test_a_term_that_comes_just_before_the_wait_is_passed_on_too(run, stand_in):
    """The setup has bash send it then, once the pilot has started."""
    started = f"until [ -e {stand_in.reports}/n7.started ]; do sleep 0.05; done"
    send = f"[[ $BASH_COMMAND != wait* ]] || {{ trap - DEBUG; {started}; kill -TERM $$; }}"
    status, _ = run(stand_in.launch(SHAPE, "stay"), setup=f"set -T; trap '{send}' DEBUG")
    assert (status, (stand_in.reports / "n7.evicted").exists()) == (0, True)


def test_the_script_does_not_make_tasks_ignore_interrupts(run, stand_in):
    run()
    assert not stand_in.read("started")[0]["ignores_interrupt"]
