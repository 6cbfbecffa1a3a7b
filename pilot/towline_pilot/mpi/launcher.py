"""What a gang asks of a way to start ranks."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, Protocol

from towline_pilot.mpi.link import Message
from towline_pilot.mpi.plan import Command

# Should a guess be wrong, these make the other family's MPI_Init fail, where it would start a world of one.
NO_LONE_MPICH = {"PMI_FD": "999"}
NO_LONE_OPEN_MPI = {"OMPI_MCA_ess": "^singleton"}

# Takes the exit status of a rank or daemon of this member, and what to say should the launcher not end by itself.
OnFailure = Callable[[int, str], None]


class Launch(NamedTuple):
    command: Command
    advice: str  # for when it fails
    patience: float = 8.0  # seconds that it gets, after a rank has failed, to pass on the last output and end


class Launcher(Protocol):
    async def choose(self) -> Message:
        """On the leader: look at the program, and give what every member must know. Raises WorldError."""

    def prepare(self, choice: Message, *, shared_machine: bool) -> None:
        """On every member: be ready for ranks."""

    def launch(self, controls: list[str], address: str, ask: Callable[[int, str], None]) -> Launch:
        """On the leader, given each member's `control` folder and its own address as they know it.

        `ask` has the member at a place call `start_daemon`.
        """

    def start_daemon(self, command: str) -> None: ...
