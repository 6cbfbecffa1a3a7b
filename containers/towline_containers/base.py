"""What every container runtime is asked, and how it fails."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

if TYPE_CHECKING:
    from towline_containers.source import Source

HostCommand = tuple[list[str], dict[str, str]]


class ContainerError(Exception):
    """An image cannot be had, built or run. The message gives the cause, the runtime's last words and the fix.

    `blames_node` says that another node may do better. Otherwise the image or the command is wrong anywhere.
    """

    def __init__(self, cause: str, fix: str = "", *, blames_node: bool = False) -> None:
        super().__init__(f"{cause}\n{fix}" if fix else cause)
        self.cause = cause
        self.fix = fix
        self.blames_node = blames_node


class Config(NamedTuple):
    """What an image says about how it is run."""

    env: Mapping[str, str]
    entry_point: Sequence[str] = ()
    default_arguments: Sequence[str] = ()


class Request(NamedTuple):
    """One task's container. `Image.command` describes the fields."""

    argv: list[str]
    workdir: str
    env: Mapping[str, str]
    temp: str
    gpus: bool = False
    binds: Sequence[str] = ()
    cpus: float | None = None
    memory: int | None = None
    rank: bool = False

    @property
    def paths(self) -> list[str]:
        """All that is mounted at its own path, with folders before what they hold."""
        return sorted({self.workdir, self.temp, *self.binds})


class Launcher(Protocol):
    """One image under one runtime."""

    def command(self, request: Request) -> HostCommand: ...

    def diagnose(self, exit_code: int, stderr: str) -> ContainerError | None:
        """Why the runtime could not start the task, or None when the failure is the task's own."""


class Driver(Protocol):
    """One installed runtime."""

    name: str
    kinds: tuple[str, ...]
    runs_ranks: bool

    def check(self, folder: Path, seconds: float) -> str:
        """Gives its version if it works, without fetching anything. It may write in `folder`."""

    def start(self, source: Source, folder: Path) -> tuple[Launcher, Config | None]:
        """Finds how the image starts. There is no Config when the runtime applies the image's own."""


def missing_command(command: str) -> ContainerError:
    return ContainerError(
        f"{command} is not in the image. Check its path there and the image's PATH, or transfer it. "
        "If it is a script, the image may lack the interpreter on its #! line."
    )


def cannot_execute(words: str) -> ContainerError:
    return ContainerError(f"The command cannot be started in the image: {words}")


def runtime_failure(title: str, words: str) -> ContainerError:
    return ContainerError(f"{title} could not start the task: {words}", blames_node=True)
