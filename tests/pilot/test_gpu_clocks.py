"""The real pilot, with stand-ins for libnvidia-ml and nvidia-smi, and a broker that grants what it is told to."""

import contextlib
import os
import queue
import shutil
import signal
import subprocess
from base64 import b64decode
from datetime import UTC, datetime
from pathlib import Path

import pytest

from support.commands import eventually, is_alive, lines_of, parent_of
from support.pilots import Recorder
from towline_wire.sync import SYNC_ROUTE, WAKE_ROUTE

pytestmark = pytest.mark.components

SHOW_CLOCKS = 'cd "$STAND_IN_GPUS"; grep -s . GPU-a? /dev/null; '


class Granter(Recorder):
    def __init__(self):
        super().__init__()
        self.orders = queue.SimpleQueue()
        self._count = 0

    def grant(self, script, gpus=1, clock=None):
        self._count += 1
        command = {"executable": "/bin/sh", "args": ["-c", script]}
        grants = {"bundle": self._count, "owner": 1, "part": None, "template": command, "resources": [1, 0, 0, gpus]}
        self.orders.put({"grants": [grants | {"tasks": [(0, 1, 1, [])]} | ({"gpu_clock": clock} if clock else {})]})
        return self._count

    def result(self, bundle):
        ended = eventually(
            lambda: [each for sync in self.syncs for each in sync["ended"] if each["grant"][0] == bundle]
        )
        return ended[0] | {"said": b64decode(ended[0].get("stdout", {}).get("data", "")).decode()}

    def answer(self, route, message):
        if route == WAKE_ROUTE:
            while self.orders.empty() and not self._closed.wait(0.02):
                pass
            return 200, True
        status, reply = super().answer(route, message)
        return status, reply | (self.orders.get() if route == SYNC_ROUTE and not self.orders.empty() else {})


class Node:
    def __init__(self, folder, tools, zipapp, broker):
        self.state, self.broker, self._zipapp = folder / "gpus", broker, zipapp
        self.state.mkdir()
        self.env = {"STAND_IN_GPUS": str(self.state), "TOWLINE_CLOCK_RECORDS": str(folder / "records")}
        self.env |= {"LD_LIBRARY_PATH": str(tools), "PATH": f"{tools}:{os.environ['PATH']}", "TMPDIR": str(folder)}

    @property
    def locked(self):
        found = {}
        for path in self.state.glob("GPU-a?"):
            with contextlib.suppress(FileNotFoundError):  # restored meanwhile
                found[path.name] = path.read_text().strip()
        return found

    def start(self, flags=("--gpu-clocks",), **env):
        arguments = (f"--url={self.broker.url}", "--token-file=-", "--cpus=2", *flags)
        return self._zipapp.start(*arguments, **self.env | env)

    def run(self, script="", **grant):
        return self.broker.result(self.broker.grant(SHOW_CLOCKS + script, **grant))

    def hold(self, gpus=1):
        """Starts a long task at a lower clock. Gives its bundle, and the ids of its slot and its pilot."""
        bundle = self.broker.grant(f"echo $PPID > {self.state}/slot; exec sleep 300", gpus=gpus, clock=1000)
        slot = int(eventually(lambda: lines_of(self.state / "slot"))[0])
        return bundle, slot, parent_of(slot)


@pytest.fixture(scope="module")
def tools(tmp_path_factory):
    folder, source = tmp_path_factory.mktemp("nvidia"), Path(__file__).parents[1] / "support" / "nvml.c"
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", folder / "libnvidia-ml.so.1", source], check=True)
    cards = r"0, GPU-a0, 40960, A100\n1, GPU-a1, 40960, A100\n"
    (folder / "nvidia-smi").write_text(f"#!/bin/sh\ncase $1 in *uuid*) printf '{cards}' ;; esac\n")
    (folder / "nvidia-smi").chmod(0o755)
    return folder


@pytest.fixture
def granter():
    with contextlib.closing(Granter()) as broker:
        yield broker


@pytest.fixture
def node(tmp_path, tools, granter, zipapp):
    return Node(tmp_path, tools, zipapp, granter)


def test_only_a_tasks_own_whole_gpus_are_slowed_and_only_while_it_runs(node):
    node.start(CUDA_VISIBLE_DEVICES="1")
    slowed, after = node.broker.grant(SHOW_CLOCKS + "sleep 0.1", clock=1000), node.broker.grant(SHOW_CLOCKS)
    slowed, after = node.broker.result(slowed), node.broker.result(after)
    assert (slowed["said"], slowed["gpu_clock"]) == ("GPU-a1:210-1005\n", 1005)
    assert (after["said"], after.get("gpu_clock"), node.locked) == ("", None, {})
    assert slowed["gpu_joules"] == pytest.approx(200 * slowed["runtime"], rel=0.5)
    assert node.run(clock=9000)["gpu_clock"] == 1410
    shared = node.run(gpus=0.5, clock=1000)
    assert (shared["said"], shared["clock_refusal"]) == ("", "it has only a part of a GPU")
    (node.state / "GPU-a1.busy").touch()
    assert node.run(clock=1000)["clock_refusal"] == "another process is using its GPU"


def test_without_the_right_on_every_gpu_a_task_runs_at_full_clock_and_says_so(node):
    for trouble in ("GPU-a1.denied", "old"):
        (node.state / trouble).touch()
    node.start()
    result = node.run(gpus=2, clock=1000)
    assert (result["said"], result.get("gpu_clock"), result.get("gpu_joules")) == ("", None, None)
    assert result["clock_refusal"] == "NVML would not set it: this account lacks the right"


def test_a_site_must_allow_it(node):
    node.start(flags=())
    result = node.run(clock=1000)
    assert result["said"] == "" and "no gpu_clocks = true" in result["clock_refusal"]


@pytest.mark.parametrize("end", ["cancel", "eviction", "slot", "pilot", "guardian"])
def test_the_clock_is_restored_however_a_task_ends(node, end):
    guardian = node.start()
    bundle, slot, pilot = node.hold(gpus=2)
    assert node.locked == {"GPU-a0": "210-1005", "GPU-a1": "210-1005"}
    if end == "cancel":
        node.broker.orders.put({"stop": [(bundle, 0, 1)]})
    elif end == "eviction":
        guardian.terminate()
    else:
        os.kill({"slot": slot, "pilot": pilot, "guardian": guardian.pid}[end], signal.SIGKILL)
    eventually(lambda: not node.locked)
    assert end == "pilot" or node.broker.result(bundle)["gpu_clock"] == 1005
    guardian.terminate()
    eventually(lambda: not is_alive(pilot))


def test_the_next_pilot_restores_what_dead_ones_left_but_not_what_a_live_one_holds(node):
    guardian = node.start()
    _, slot, pilot = node.hold()
    for number in (signal.SIGSTOP, signal.SIGKILL):
        if number == signal.SIGKILL:
            neighbour = node.start(flags=("--gpus=0", "--idle-timeout=0"))
            assert neighbour.wait(60) == 0
        for pid in (guardian.pid, pilot):
            os.kill(pid, number)
    eventually(lambda: not (is_alive(pilot) or is_alive(slot)))
    assert node.locked == {"GPU-a0": "210-1005"}
    successor = node.start(flags=("--gpus=0",))
    eventually(lambda: "restored the clock of GPU-a0" in successor.log.read_text())
    assert node.locked == {}


@pytest.fixture
def job(slurm, node):
    """The environment of a real allocation with both GPUs of a node, where NVML is of no use."""
    (node.state / "denied").touch()
    number = slurm.run(
        "sbatch", "--parsable", "--gres=gpu:2", "-w", "n2", "-o", "/dev/null", "--wrap=sleep 300"
    ).strip()
    eventually(lambda: slurm.run("squeue", "-h", "-j", number, "-o", "%T").strip() == "RUNNING")
    own = {"SLURM_JOB_ID": number, "SLURMD_NODENAME": "n2", "SLURM_GPUS_ON_NODE": "2", "CUDA_VISIBLE_DEVICES": "0,1"}
    yield slurm.env | own
    slurm.run("scancel", number)
    eventually(lambda: not slurm.jobs())


def test_real_slurm_starts_the_step_and_its_lack_of_control_is_reported(node, job):
    node.start(**job)
    assert "this task has only some" in node.run(clock=1000)["clock_refusal"]
    refusal = node.run(gpus=2, clock=1000)["clock_refusal"]
    assert "GpuFreq=control_disabled" in refusal or "started as root" in refusal


@pytest.mark.parametrize("end", ["cancel", pytest.param("pilot", marks=pytest.mark.thorough)])
def test_a_real_step_holds_the_clock_for_as_long_as_the_task_runs(node, job, slurm, tmp_path, end):
    """This Slurm has no NVML, so a wrapper says for it what one that has would say."""
    wrapper = tmp_path / "srun"
    wrapper.write_text(
        f'#!/bin/sh\necho GpuFreq=memory_freq:1215,graphics_freq:1005 >&2\nexec {shutil.which("srun")} "$@"'
    )
    wrapper.chmod(0o755)

    def steps():
        return [step for step in slurm.run("scontrol", "-o", "show", "step").splitlines() if "towline-clock" in step]

    node.start(**job, PATH=f"{tmp_path}:{node.env['PATH']}")
    bundle, _, pilot = node.hold(gpus=2)
    (step,) = steps()
    assert "TresFreq=gpu:1000,memory=high,verbose" in step and "gpu:2" in step and "NodeList=n2" in step
    if end == "pilot":
        os.kill(pilot, signal.SIGKILL)
    else:
        node.broker.orders.put({"stop": [(bundle, 0, 1)]})
        assert node.broker.result(bundle)["gpu_clock"] == 1005
    eventually(lambda: not steps())


@pytest.mark.thorough
def test_a_planned_clock_reaches_the_gpu_from_a_site_file_and_is_accounted_for(node, slurm, towline):
    towline.env |= slurm.env | node.env
    towline.write("grid.csv", f"time,carbon\n{datetime.now(UTC).isoformat()},300\n")
    site = 'name = "hill"\nkind = "slurm"\nforecast = "grid.csv"\ngpu_clocks = true\nenergy_price = 0.3\n'
    shape = 'cpus = 1\ngpus = 1\nwalltime = "30m"\nwatts = 20\ngpu_watts = 400\ngpu_model = { max_clock = 1410 }'
    flexible = "request_gpus = 1\noptimize = carbon\nfinish_by = 3h\nexpected_runtime = 1m\noutput = seen"
    towline(
        "run",
        towline.job(SHOW_CLOCKS + "sleep 2", flexible),
        "--site",
        towline.write("hill.toml", f"{site}[[shapes]]\n{shape}"),
    )
    (attempt,) = towline.json("attempts", "1.0")["attempts"]
    assert attempt["gpu_clock"] < 1410 and lines_of(towline.work / "seen") == [f"GPU-a0:210-{attempt['gpu_clock']}"]
    assert f"ran at a GPU clock of {attempt['gpu_clock']} MHz" in towline("attempts", "1.0").stdout
    assert (attempt["energy"], attempt["lacks"], node.locked) == ("mixed", [], {})
    assert attempt["co2_grams"] == pytest.approx(0.3 * 220 * attempt["runtime"] / 3600, rel=0.1)
