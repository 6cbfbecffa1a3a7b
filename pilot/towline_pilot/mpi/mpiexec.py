"""Start ranks with MPICH's or Open MPI's own launcher.

Its remote shell is a script that passes each daemon's command to the leader, and the member that it is meant for runs
it. So no login is needed, and each member's ranks descend from its own slot.
"""

from __future__ import annotations

import asyncio
import os
import re
import shlex
import socket
from collections.abc import Callable
from pathlib import Path

from towline_pilot.mpi.choice import SHELL_FUNCTIONS
from towline_pilot.mpi.launcher import NO_LONE_MPICH, NO_LONE_OPEN_MPI, Launch, OnFailure
from towline_pilot.mpi.link import Message
from towline_pilot.mpi.node import Node, write_script
from towline_pilot.mpi.plan import Command, WorldError

# Open MPI first asks which shell's syntax to use.
_REMOTE_SHELL = r"""
host=$1
shift
[ "$*" != 'echo $SHELL' ] || { echo /bin/bash; exit; }
printf '%s\n' "$*" >"daemon.$host" && echo "daemon $host" >mail
"""
# Open MPI puts its own folders first on the search paths, which would change what `python` means. MPICH's launcher
# takes no notice of a rank that fails before MPI_Init, and the others would wait there for ever.
_RANK = """
PATH=$TOWLINE_PATH LD_LIBRARY_PATH=$TOWLINE_LIBRARIES
[ -n "$LD_LIBRARY_PATH" ] || unset LD_LIBRARY_PATH
unset TOWLINE_RANK TOWLINE_PATH TOWLINE_LIBRARIES {hidden}
cd {folder} && {command} && exit
set -- $?
echo "rank $1" 1<>{mail}
exit "$1"
"""
_HYDRA_SECONDS = 2.0
# Open MPI gives ranks a terminal, and Apptainer would send their output to the node's console instead.
_THROUGH_A_PIPE = '{{ (exit "$({{ {{ {command} 8>&- 9>&-; echo $? >&8; }} | cat >&9; }} 8>&1)"); }} 9>&1'
_EVERY_RANK = ["/bin/sh", "-c", '. "$TOWLINE_RANK"']
_OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_ras": "^slurm,tm,lsf,gridengine",
    "OMPI_MCA_plm": "rsh",
    "OMPI_MCA_plm_rsh_agent": "/bin/sh remote-shell",
    "OMPI_MCA_plm_rsh_no_tree_spawn": "1",
    "OMPI_MCA_plm_rsh_assume_same_shell": "0",
    "OMPI_MCA_orte_leave_session_attached": "1",
    "OMPI_MCA_routed": "direct",
    "PRTE_MCA_ras": "^slurm,pbs,lsf,gridengine",
    "PRTE_MCA_plm": "ssh",
    "PRTE_MCA_plm_ssh_agent": "/bin/sh remote-shell",
    "PRTE_MCA_plm_ssh_no_tree_spawn": "1",
    "PRTE_MCA_plm_ssh_assume_same_shell": "0",
}


class Mpiexec:
    def __init__(self, node: Node, on_failure: OnFailure) -> None:
        self._node, self._plan, self._on_failure = node, node.plan, on_failure
        self._names = _host_names(node.plan["gang"]["hosts"])
        self._choice: Message = {}
        self._defaults: dict[str, str] = {}
        self._ask: Callable[[int, str], None] | None = None
        self._daemons: list[asyncio.Future[None]] = []

    async def choose(self) -> Message:
        program = shlex.quote(self._plan["argv"][0])
        found = await self._node.run(self._node.beside_program(f"{SHELL_FUNCTIONS}\nchoose {program}"))
        answer, in_image = found.stdout, bool(self._plan["container"])
        if in_image and (nodes_own := await self._choose_outside_image(answer)):
            answer, in_image = nodes_own, False
        if not answer:
            raise WorldError(found.stderr.replace("towline: ", "") or f"found no launcher for {program}.")
        certainty, family, path = answer.split(":", 2)
        if family == "other":
            raise WorldError(
                f"{path} is neither MPICH's launcher nor Open MPI's, so it cannot start ranks on several nodes. "
                'Set TOWLINE_MPIEXEC to one that is, or mpi = "srun-pmi2" or "srun-pmix" in the site file.'
            )
        return {"family": family, "path": path, "in_image": in_image, "guess": certainty == "guess"}

    async def _choose_outside_image(self, images_own: str) -> str:
        inside = self._node.beside_program(f"{SHELL_FUNCTIONS}\ndescribe {shlex.quote(self._plan['argv'][0])}")
        certainty, family = images_own.split(":")[:2] if images_own else ("sure", "")
        family = family or (await self._node.run(inside)).stdout.partition(":")[0]
        found = await self._node.run(self._node.on_host(f"{SHELL_FUNCTIONS}\nchoose_for {shlex.quote(family)}"))
        return re.sub("^sure", certainty, found.stdout)

    def prepare(self, choice: Message, *, shared_machine: bool) -> None:
        self._choice = choice
        self._defaults = self._node.mpi_defaults(shared_machine=shared_machine)
        contained = self._plan["container"] and not choice["in_image"]
        command = f"(exec {shlex.join(self._node.rank({})[0] if contained else self._plan['argv'])})"
        if contained and choice["family"] == "OpenMPI":
            command = _THROUGH_A_PIPE.format(command=command)
        text = _RANK.format(
            hidden="OPAL_PREFIX" if contained else "",
            folder=shlex.quote(self._plan["folder"]),
            command=command,
            mail=shlex.quote(f"{self._plan['control']}/mail"),
        )
        write_script("rank", text)
        os.mkfifo("mail", 0o600)
        mail = os.open("mail", os.O_RDWR)
        asyncio.get_running_loop().add_reader(mail, self._read_mail, mail)

    def launch(self, controls: list[str], address: str, ask: Callable[[int, str], None]) -> Launch:
        self._ask = ask
        write_script("remote-shell", _REMOTE_SHELL)
        ranks, path = self._plan["gang"]["ranks"], self._choice["path"]
        hosts = ",".join(f"{name}:{count}" for name, count in zip(self._names, ranks))
        # Without binding, or tasks that share a node would all take its first cores.
        if self._choice["family"] == "OpenMPI":
            options = ["--host", hosts, "--map-by", "slot", "--bind-to", "none", "--oversubscribe", "--wdir", "/"]
        else:
            options = ["-launcher", "rsh", "-launcher-exec", "./remote-shell", "-hosts", hosts, "-localhost", address]
            options += ["-genvnone", "-disable-hostname-propagation", "-wdir", "/"]
        command = self._command("exec " + shlex.join([path, *options, "-n", str(sum(ranks)), *_EVERY_RANK]))
        advice = f"{self._plan['argv'][0]} was started by {path}. If it needs another MPI, set TOWLINE_MPIEXEC to that."
        launch = Launch(command, advice if self._choice["guess"] else "")
        return launch if self._choice["family"] == "OpenMPI" else launch._replace(patience=_HYDRA_SECONDS)

    def start_daemon(self, command: str) -> None:
        self._daemons.append(asyncio.ensure_future(self._watch_daemon(command)))

    async def _watch_daemon(self, command: str) -> None:
        outcome = await self._node.run(self._command(command))
        if outcome.status:
            self._on_failure(
                outcome.status, f"the launcher's daemon ended with status {outcome.status}. {outcome.stderr}"
            )

    def _command(self, line: str) -> Command:
        """The launcher or a daemon, from which this member's ranks inherit their environment."""
        open_mpi = self._choice["family"] == "OpenMPI"
        fixed = {"TOWLINE_RANK": f"{self._plan['control']}/rank", **(_OPEN_MPI if open_mpi else {"I_MPI_PIN": "0"})}
        if self._choice["guess"]:
            fixed |= NO_LONE_MPICH if open_mpi else NO_LONE_OPEN_MPI
        lines = [
            f"cd {shlex.quote(self._plan['control'])} || exit",
            'export TOWLINE_PATH="$PATH" TOWLINE_LIBRARIES="$LD_LIBRARY_PATH"',
            *(f"export {name}={shlex.quote(value)}" for name, value in fixed.items()),
            *(f'export {name}="${{{name}-{value}}}"' for name, value in self._defaults.items()),
            line,
        ]
        if self._choice["in_image"]:
            return self._node.beside_program("\n".join(lines))
        return self._node.on_host("\n".join(lines), self._node.rank({})[1])

    def _read_mail(self, descriptor: int) -> None:
        for line in os.read(descriptor, 65536).decode().splitlines():
            kind, _, word = line.partition(" ")
            if kind == "rank":
                self._on_failure(int(word), f"a rank ended with status {word}.")
            elif self._ask:
                self._ask(self._names.index(word), os.fsdecode(Path(f"daemon.{word}").read_bytes()))


def _host_names(hosts: list[str]) -> list[str]:
    """What the launcher calls the members. It cuts names at a dot, and forks for any that it takes for its own."""
    names, taken = ["localhost"], {"localhost", hosts[0].partition(".")[0], socket.gethostname().partition(".")[0]}
    for place, host in enumerate(hosts[1:], 1):
        name = host.partition(".")[0]
        if name in taken or not re.fullmatch(r"[A-Za-z][A-Za-z0-9-]*", name):
            name = f"towline-member{place}"
        names.append(name)
        taken.add(name)
    return names
