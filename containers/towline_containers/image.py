"""An image that is on this node and is known to start."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from towline_containers.base import Config, ContainerError, HostCommand, Launcher, Request
from towline_containers.detour import detour_failure
from towline_containers.trial import DEFAULT_PATH


class Image(NamedTuple):
    runtime: str
    launcher: Launcher
    config: Config | None
    folder: str

    def command(
        self,
        argv: list[str],
        *,
        workdir: str,
        env: Mapping[str, str],
        gpus: bool,
        binds: Sequence[str] = (),
        temp: str | None = None,
        cpus: float | None = None,
        memory: int | None = None,
        rank: bool = False,
    ) -> HostCommand:
        """The host's argv and its whole environment that run `argv` in the image. Raises ContainerError.

        The task starts in `workdir`, which like `binds` and `temp` is writable at its own path. It sees the image's
        environment and `env`, not the host's. An empty `argv[0]` stands for the image's entry point. `temp` is the
        task's private folder, which also holds its /tmp; by default it is TMPDIR, if that is one of `binds`.

        `cpus` and `memory`, in bytes, limit containers that are not the caller's descendants. With `gpus`, the task's
        devices are those of CUDA_VISIBLE_DEVICES in `env`.

        A `rank` is to be started by an MPI launcher, with the launcher's variables added to this environment.
        """
        env = {"HOME": workdir, **env}
        if self.config:
            env = {"PATH": DEFAULT_PATH, **self.config.env, **env}
            argv = argv if argv[0] else _entry_point(self.config, argv[1:])
        if temp is None:
            temp = env["TMPDIR"] if env.get("TMPDIR") in binds else f"{self.folder}/temp-{os.urandom(8).hex()}"
        return self.launcher.command(Request(argv, workdir, env, temp, gpus, binds, cpus, memory, rank))

    def diagnose(self, exit_code: int, stderr_tail: bytes) -> ContainerError | None:
        """Why the runtime could not start the task, or None when the failure is the task's own."""
        stderr = stderr_tail.decode(errors="replace")
        return detour_failure(exit_code, stderr) or self.launcher.diagnose(exit_code, stderr)


def _entry_point(config: Config, arguments: list[str]) -> list[str]:
    argv = [*config.entry_point, *(arguments or config.default_arguments)]
    if not argv:
        raise ContainerError("The image has no entry point.", "Name an `executable`.")
    return argv
