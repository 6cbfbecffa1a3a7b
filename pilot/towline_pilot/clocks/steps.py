"""Have Slurm set clocks, which needs no right.

It does so for the GPUs of a step, never for a batch script, and restores them when the step ends. So a step that does
nothing runs beside the task. It waits on a pipe that only the pilot holds, and so ends however the pilot does.
"""

from __future__ import annotations

import contextlib
import os
import re
import select
import shutil
import subprocess
import time
from collections.abc import Mapping

from towline_pilot.clocks.hold import ClockError
from towline_pilot.mpi.plan import FOR_SRUN
from towline_pilot.node import task_environment

_READY = "towline-holds-the-clock"
# Opened for writing first, or it would wait for a pilot that has died meanwhile.
_HOLDER = f'exec 3<>"$1" <"$1" 3>&-; echo {_READY} >&2; read -r _; exit 0'
_START_SECONDS, _END_SECONDS = 30.0, 10.0


def why_no_step(environ: Mapping[str, str], gpus: int) -> str | None:
    """A step cannot choose among its job's GPUs, so the task must have them all."""
    if environ.get("SLURM_GPUS_ON_NODE") != str(gpus):
        return "Slurm sets all of an allocation's GPUs on a node at once, and this task has only some"
    return None if shutil.which("srun") else "there is no srun on the pilot's PATH"


class Step:
    def __init__(self, pipe: str, environ: Mapping[str, str], gpus: int, wanted: int, pids: set[int]) -> None:
        """`pids` holds srun's id while it lives."""
        self._pipe, self._pids = pipe, pids
        os.mkfifo(pipe, 0o600)
        with contextlib.ExitStack() as self._undo:
            self._undo.callback(os.unlink, pipe)
            held_end = self._undo.enter_context(open(pipe, "r+b", buffering=0))
            self._srun = subprocess.Popen(
                [*_command(environ, gpus, wanted), pipe],
                env=task_environment(environ) | {name: environ[name] for name in FOR_SRUN if name in environ},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
            )
            pids.add(self._srun.pid)
            self._undo.callback(self._await_end)
            self._undo.callback(held_end.close)
            self.clock = _clock_in(self._first_words())
            self._undo = self._undo.pop_all()

    def release(self) -> None:
        self._undo.close()

    def _first_words(self) -> str:
        assert self._srun.stderr
        said, give_up_at = b"", time.monotonic() + _START_SECONDS
        poll = select.poll()
        poll.register(self._srun.stderr, select.POLLIN)
        while _READY.encode() not in said and poll.poll(max(0.0, give_up_at - time.monotonic()) * 1000):
            if not (block := os.read(self._srun.stderr.fileno(), 4096)):
                break
            said += block
        return said.decode(errors="replace")

    def _await_end(self) -> None:
        try:
            self._srun.communicate(timeout=_END_SECONDS)
        except subprocess.TimeoutExpired:
            self._srun.kill()
            self._srun.wait()
        self._pids.discard(self._srun.pid)


def _command(environ: Mapping[str, str], gpus: int, clock: int) -> list[str]:
    options = [f"--jobid={environ['SLURM_JOB_ID']}", "--job-name=towline-clock", "--nodes=1", "--ntasks=1"]
    options += [f"--nodelist={environ['SLURMD_NODENAME']}"] if "SLURMD_NODENAME" in environ else []
    options += ["--overlap", "--overcommit", "--cpus-per-task=1", "--mem=0", f"--gres=gpu:{gpus}", "--mpi=none"]
    # Before 23.02.3 it sets neither clock unless it has both.
    options += [f"--gpu-freq={clock},memory=high,verbose", "--input=none", "--chdir=/"]
    return ["srun", *options, "/bin/sh", "-c", _HOLDER, "towline-clock"]


def _clock_in(said: str) -> int:
    """Slurm names the supported clock that it chose, also when it then fails to set it."""
    chosen = re.search(r"GpuFreq=\S*graphics_freq:(\d+)", said)
    if chosen and _READY in said and "Could not set" not in said:
        return int(chosen[1])
    words = "; ".join(line for line in said.splitlines() if line.strip() not in ("", _READY))[-200:]
    raise ClockError(f"Slurm did not set it: {words or 'srun said nothing'}", is_lasting=True)
