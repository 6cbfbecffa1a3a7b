"""Start ranks with Slurm's srun.

A step's tasks descend from slurmd, beyond any slot's limits and reach. So each task is only a placeholder, which hands
its streams, its PMI connection and its variables to the member on its node. The member starts the real rank with those.
"""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
import re
import shlex
import shutil
import socket
from collections.abc import Callable
from itertools import accumulate
from pathlib import Path

from towline_pilot.mpi.choice import SHELL_FUNCTIONS
from towline_pilot.mpi.launcher import NO_LONE_MPICH, NO_LONE_OPEN_MPI, Launch, OnFailure
from towline_pilot.mpi.link import Message
from towline_pilot.mpi.node import Node, write_script
from towline_pilot.mpi.plan import WorldError, module_command

_FROM_THE_STEP = re.compile(r"(SLURMD?|PMIX?|OMPI|SLINGSHOT)_")
_PMI_DESCRIPTOR = 3
# The arguments are pairs: the first rank that is no longer a member's, and that member's folder.
_EVERY_TASK = 'while [ "$SLURM_PROCID" -ge "$1" ]; do shift 2; done; cd "$2" && . ./placeholder'


class Srun:
    def __init__(self, node: Node, on_failure: OnFailure) -> None:
        self._node, self._plan, self._on_failure = node, node.plan, on_failure
        self._protocol = node.plan["gang"]["launcher"].removeprefix("srun-")
        self._family = ""
        self._defaults: dict[str, str] = {}

    async def choose(self) -> Message:
        if "SLURM_JOB_ID" not in self._plan["slurm"] or not shutil.which("srun"):
            raise WorldError(
                f'the site has mpi = "srun-{self._protocol}", but this pilot has no srun on its PATH or is not in a '
                'Slurm job. Set mpi = "mpiexec" in the site file.'
            )
        program = self._plan["argv"][0]
        found = await self._node.run(self._node.beside_program(f"{SHELL_FUNCTIONS}\ndescribe {shlex.quote(program)}"))
        family, _, speaks = found.stdout.partition(":")
        fitting = {"OpenMPI": "pmix", "MPICH": self._protocol if speaks else "pmi2"}.get(family, self._protocol)
        if fitting != self._protocol:
            raise WorldError(
                f"{program} uses {family}, whose ranks would not form one world under srun --mpi={self._protocol}. "
                f'Set mpi = "srun-{fitting}" or "mpiexec" in the site file, or build it with the site\'s MPI.'
            )
        return {"family": family}

    def prepare(self, choice: Message, *, shared_machine: bool) -> None:
        self._family = choice["family"]
        self._defaults = self._node.mpi_defaults(shared_machine=shared_machine)
        if self._protocol == "pmi2":
            self._defaults |= NO_LONE_OPEN_MPI
        elif self._family != "OpenMPI":
            self._defaults |= NO_LONE_MPICH
        if self._plan["container"]:
            self._defaults["PMIX_MCA_gds"] = "hash"  # the others read files in slurmd's spool
        write_script("placeholder", f"exec {shlex.join(module_command('placeholder'))}")
        door = socket.socket(socket.AF_UNIX)
        door.bind("door")
        door.listen(self._plan["gang"]["ranks"][self._plan["gang"]["place"]])
        asyncio.get_running_loop().add_reader(door, self._start_rank, door)

    def launch(self, controls: list[str], address: str, ask: Callable[[int, str], None]) -> Launch:
        gang = self._plan["gang"]
        Path("hosts").write_text("".join(f"{host}\n" * count for host, count in zip(gang["hosts"], gang["ranks"])))
        # The pilots' own step holds all the resources, and placeholders need none.
        options = ["--overlap", "--overcommit", "--cpus-per-task=1", "--mem=0", "--gres=none"]
        options += [
            f"--jobid={self._plan['slurm']['SLURM_JOB_ID']}",
            f"--mpi={self._protocol}",
            "--job-name=towline-mpi",
        ]
        options += [f"--ntasks={sum(gang['ranks'])}", "--distribution=arbitrary", "--nodelist=./hosts"]
        options += ["--kill-on-bad-exit=1", "--input=0", "--chdir=/", "--export=ALL", "--quiet"]
        pairs = [word for pair in zip(map(str, accumulate(gang["ranks"])), controls) for word in pair]
        argv = [shutil.which("srun") or "srun", *options, "/bin/sh", "-c", _EVERY_TASK, "towline-mpi", *pairs]
        advice = (
            f"{self._plan['argv'][0]} was started by srun --mpi={self._protocol}. If it failed in MPI_Init, set mpi in "
            'the site file to "srun-pmi2" for MPICH, or "srun-pmix" for Open MPI.'
        )
        return Launch((argv, {**os.environ, **self._plan["slurm"]}), "" if self._family == "OpenMPI" else advice)

    def start_daemon(self, command: str) -> None:
        raise AssertionError("Slurm has its own daemons")

    def _start_rank(self, door: socket.socket) -> None:
        placeholder, _ = door.accept()
        _, descriptors, _, _ = socket.recv_fds(placeholder, 1, _PMI_DESCRIPTOR + 1)
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        with placeholder.makefile("rb") as stream:
            line = stream.readline()
        if line.endswith(b"\n"):  # or else srun has ended it already
            argv, env = self._node.rank(self._defaults)
            env |= {name: value for name, value in json.loads(line).items() if _from_the_step(name)}
            if len(descriptors) > _PMI_DESCRIPTOR:
                env["PMI_FD"] = str(_PMI_DESCRIPTOR)
            argv = ["/bin/sh", "-c", 'cd "$1" && shift && exec "$@"', "towline-mpi", self._plan["folder"], *argv]
            status = self._node.brood.start(argv, env, dict(enumerate(descriptors)))
            status.add_done_callback(lambda _: self._report(placeholder, status.result()))
            asyncio.get_running_loop().add_reader(placeholder, self._on_placeholder_killed, placeholder, status)
        for descriptor in descriptors:
            os.close(descriptor)

    def _on_placeholder_killed(self, placeholder: socket.socket, status: asyncio.Future[int]) -> None:
        asyncio.get_running_loop().remove_reader(placeholder)
        self._node.brood.stop(status)

    def _report(self, placeholder: socket.socket, status: int) -> None:
        asyncio.get_running_loop().remove_reader(placeholder)
        if status:
            self._on_failure(status, f"a rank ended with status {status}.")
        with placeholder, contextlib.suppress(OSError):
            placeholder.sendall(b"%d\n" % status)


def _from_the_step(name: str) -> bool:
    """Not what the step merely inherited from the leader's pilot."""
    return bool(_FROM_THE_STEP.match(name)) and name not in os.environ and name != "SLURM_JWT"
