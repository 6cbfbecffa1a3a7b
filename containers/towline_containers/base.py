"""What the pilot asks of any container runtime."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol


class ContainerError(Exception):
    """An image cannot be had, built or run. The message gives the cause, the runtime's last words and the fix."""

    def __init__(self, cause: str, fix: str = "") -> None:
        super().__init__(f"{cause}\n{fix}" if fix else cause)
        self.cause = cause
        self.fix = fix


class Image(Protocol):
    """An image that is on this node and is known to start."""

    def command(
        self, argv: list[str], *, workdir: str, env: Mapping[str, str], gpus: bool, binds: Sequence[str] = ()
    ) -> tuple[list[str], dict[str, str]]:
        """The host's argv and its whole environment that run `argv` in the image. Touches nothing.

        The task starts in `workdir`, which like `binds` is writable at its own path. It sees the image's environment
        and `env`, not the host's. An empty `argv[0]` stands for the image's entry point.
        """

    def explain_failure(self, exit_code: int, stderr_tail: bytes) -> str | None:
        """Why the runtime could not start the task, or None when the failure is the task's own."""


class Runtime(Protocol):
    """A container runtime that is installed on this node."""

    name: str

    def prepare(self, image: str, cache: Path) -> Image:
        """Fetches `image`, an absolute path or a URL, into `cache` if need be, and finds how it starts here.

        Blocks, and may be called from several threads: the work is done once. Raises ContainerError.
        """
