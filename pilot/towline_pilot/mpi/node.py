"""One member's share of the world: the environment of its ranks, and the commands that it runs for them."""

from __future__ import annotations

import asyncio
import os
import re
import shlex
import tempfile
from collections.abc import Mapping
from typing import NamedTuple

from towline_pilot.mpi.addresses import on_loopback
from towline_pilot.mpi.brood import Brood
from towline_pilot.mpi.plan import Command, Plan

# What a site's modules set so that its launcher and network work.
_SITE_SETTINGS = re.compile(r"(OMPI|OPAL|PRTE|UCX|FI|HYDRA|I_MPI|MPIR_CVAR)_")
_TAIL_BYTES = 4000


class Outcome(NamedTuple):
    status: int
    stdout: str
    stderr: str


class Node:
    """The process works in the plan's `control` folder, so that no launcher has to cope with a path's characters."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.brood = Brood()
        self.nothing = os.open(os.devnull, os.O_RDONLY)
        os.mkdir(plan["control"], 0o700)
        os.chdir(plan["control"])

    def rank(self, defaults: Mapping[str, str]) -> Command:
        """The command of one rank, bare or in a container of its own, and its environment before the launcher's."""
        if not self.plan["container"]:
            return self.plan["argv"], {**defaults, **self._host_environment()}
        argv, env = self.plan["container"]["rank"]
        settings = {name: value for name, value in os.environ.items() if _SITE_SETTINGS.match(name)}
        return argv, {**defaults, **settings, "TMPDIR": self.plan["temp"], **env}

    def mpi_defaults(self, *, shared_machine: bool) -> dict[str, str]:
        """Between real nodes the library chooses the network, as it may know a faster one than we met on."""
        # UCX's default way to share memory can fail in a user namespace.
        defaults = {"UCX_POSIX_USE_PROC_LINK": "n"}
        if len(self.plan["gang"]["ranks"]) > 1:
            # Open MPI would hang in MPI_File_open, as it looks for rank 0's lock file beside each node's own copy.
            defaults["OMPI_MCA_sharedfp"] = "^lockedfile"
        if on_loopback(self.plan["gang"]):
            interfaces = ("UCX_NET_DEVICES", "FI_TCP_IFACE", "OMPI_MCA_oob_tcp_if_include")
            defaults |= dict.fromkeys((*interfaces, "OMPI_MCA_btl_tcp_if_include"), "lo")
            defaults |= {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,vader"}
        if shared_machine:
            # Open MPI names its shared memory by host, so two members' ranks would take the same.
            defaults |= {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,tcp"}
        return defaults

    def on_host(self, script: str, env: Mapping[str, str] | None = None) -> Command:
        return ["/bin/sh", "-c", script], dict(env or self._host_environment())

    def beside_program(self, script: str) -> Command:
        """A shell script where the task's program is: in its image, if it has one."""
        if not self.plan["container"]:
            return self.on_host(f"cd {shlex.quote(self.plan['folder'])}\n{script}")
        write_script("inside", script)
        return self.plan["container"]["shell"]

    async def run(self, command: Command) -> Outcome:
        with tempfile.TemporaryFile(dir=".") as stdout, tempfile.TemporaryFile(dir=".") as stderr:
            status = await self.brood.start(*command, {0: self.nothing, 1: stdout.fileno(), 2: stderr.fileno()})
            return Outcome(status, _tail(stdout.fileno()), _tail(stderr.fileno()))

    def launch(self, command: Command) -> asyncio.Future[int]:
        """With the task's own streams."""
        return self.brood.start(*command, {})

    def _host_environment(self) -> dict[str, str]:
        env = self.plan["env"]
        if self.plan["container"]:  # the rest, such as PATH, is meant for the image
            return {**os.environ, **{name: env[name] for name in ("TOWLINE_MPIEXEC",) if name in env}}
        return env if self.plan["whole_env"] else {**os.environ, **env}


def write_script(name: str, text: str) -> None:
    with open(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o700), "wb") as file:
        file.write(os.fsencode(f"#!/bin/sh\n{text}\n"))


def _tail(descriptor: int) -> str:
    start = max(0, os.fstat(descriptor).st_size - _TAIL_BYTES)
    return os.fsdecode(os.pread(descriptor, _TAIL_BYTES, start)).strip()
