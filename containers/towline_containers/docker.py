"""Docker. The daemon never pulls: it gets an image that was pulled and verified for this user, under no name."""

from __future__ import annotations

import os
import re
import shlex
import socket
import stat
import struct
import tarfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from towline_containers import engines, gpus, janitor, prelude, trial
from towline_containers.base import (
    Config,
    ContainerError,
    HostCommand,
    Request,
    cannot_execute,
    missing_command,
    runtime_failure,
)
from towline_containers.calls import START_SECONDS, TRANSFER_SECONDS, answer, host_variables, last_lines, run, shorten
from towline_containers.detour import as_lines
from towline_containers.source import Source
from towline_containers.store.trees import inside

_ERROR = re.compile(r"^(?:\S*/)?docker: (.+?)\s*(?:(?:Run|See) '\S+ run --help'.*)?\Z", re.MULTILINE | re.DOTALL)
_TRAITS = "--format={{.MemoryLimit}}|{{.CPUCfsQuota}}|{{.InitBinary}}|{{.SecurityOptions}}"
_SMALLEST_MEMORY = 6 * 2**20


class Docker:
    name = "docker"
    kinds: tuple[str, ...] = ("registry", "folder")
    runs_ranks = False

    def __init__(self, path: str, environ: Mapping[str, str]) -> None:
        self._path = path
        self._environ = host_variables(environ, "DOCKER_")

    def check(self, folder: Path, seconds: float) -> str:
        address = self._environ.get("DOCKER_HOST", "")
        if address and not address.startswith("unix://"):
            raise ContainerError("DOCKER_HOST is not a local socket, so its daemon would not see the task's files")
        if address and not os.path.exists(address.removeprefix("unix://")):
            raise ContainerError(f"DOCKER_HOST names {address}, which does not exist")
        return "version " + answer([self._path, "version", "--format={{.Server.Version}}"], self._environ, seconds)

    def start(self, source: Source, folder: Path) -> tuple[DockerLauncher, Config]:
        root, config = source.tree()
        limits_memory, limits_cpus, init, security = answer(
            [self._path, "info", _TRAITS], self._environ, START_SECONDS
        ).split("|")
        # Under a rootless daemon, the container's root is the pilot's user.
        is_rootless = "rootless" in security or _is_our_own(self._environ.get("DOCKER_HOST", ""))
        # The janitor removes it: with --rm, Podman's service reports every exit status as 0.
        program = [self._path, "run", "--pull=never", f"--label={janitor.PILOT_LABEL}"]
        program += ["--user=0:0"] if is_rootless else _as_this_user()
        # As process 1, a task would ignore TERM unless it has a handler.
        program += ["--init"] if init else []
        janitor.watch_docker()
        image = self._import(root, folder)
        launcher = DockerLauncher(program, self._environ, image, limits_cpus == "true", limits_memory == "true")
        if inside(root, "/bin/sh").exists():
            launcher = launcher._replace(has_shell=trial.has_shell(launcher, folder))
        return launcher, config or trial.folder_config(root, launcher, folder)

    def _import(self, root: Path, folder: Path) -> str:
        packed = folder / "image.tar"
        try:
            with tarfile.open(packed, "w") as archive:
                archive.add(root.resolve(), ".", filter=_readable_by_all)
            with packed.open("rb") as file:
                argv = [self._path, "import", f"--change=LABEL {janitor.PILOT_LABEL}", "-"]
                outcome = run(argv, self._environ, folder, TRANSFER_SECONDS, file)
        finally:
            packed.unlink(missing_ok=True)
        image = re.search(r"\b[0-9a-f]{64}\b", outcome.stdout)
        if outcome.status != 0 or image is None:
            fix = "Check that the daemon's disk has room."
            raise ContainerError(f"Docker did not take the image: {last_lines(outcome.stderr)}", fix, blames_node=True)
        return image[0]


def _is_our_own(address: str) -> bool:
    """Whether this user runs the daemon. Podman's service does not say that it is rootless."""
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(START_SECONDS)
            connection.connect(address.removeprefix("unix://"))
            _, uid, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    except OSError:
        return False
    return bool(uid == os.geteuid())


def _as_this_user() -> list[str]:
    return [f"--user={os.geteuid()}:{os.getegid()}", *(f"--group-add={group}" for group in os.getgroups())]


def _readable_by_all(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    """Under the other runtimes the task's user owns the image's files. Here root does."""
    member.uid = member.gid = 0
    member.uname = member.gname = "root"
    member.mode |= 0o555 if member.mode & stat.S_IXUSR else 0o444
    return None if member.isdev() else member


class DockerLauncher(NamedTuple):
    program: list[str]
    environ: Mapping[str, str]
    image: str
    limits_cpus: bool
    limits_memory: bool
    has_shell: bool = False

    def command(self, request: Request) -> HostCommand:
        engines.refuse_ranks(request, "Docker")
        gpu_options, env = _gpus(request.env) if request.gpus else ([], request.env)
        argv, variables, carrier = as_lines(request._replace(env=env), has_shell=self.has_shell)
        options = [*engines.RUN_OPTIONS, engines.shared_memory_option(request), f"--workdir={request.workdir}"]
        options += [engines.mount_option(target, source) for target, source in engines.mounts(request).items()]
        options += [*self._limits(request), *gpu_options, *(f"--env={name}" for name in carrier)]
        lines = [
            prelude.make_folders(_mount_points(request)),
            *prelude.write_variables(request.temp),
            f'exec {shlex.join(self.program)} --label={janitor.CLIENT_LABEL}=$$ --env-file="$towline_file" "$@"',
        ]
        host = {**self.environ, prelude.LINES_CARRIER: variables, **carrier}
        return prelude.through_shell(lines, [*options, self.image, *argv]), host

    def diagnose(self, exit_code: int, stderr: str) -> ContainerError | None:
        if init := re.fullmatch(r"\[FATAL tini \(\d+\)\] exec (.+) failed: (.+)\s*", stderr):
            return missing_command(init[1]) if exit_code == 127 else cannot_execute(f"{init[1]}: {init[2]}")
        if exit_code == 1 and re.fullmatch(r"unable to upgrade to tcp, received \d+\s*", stderr):
            return runtime_failure("Docker", f"{stderr.strip()}. Podman's service says so of a missing command too.")
        said = _ERROR.search(stderr) if exit_code in (125, 126, 127) else None
        if said is None:
            return engines.failed_exec(exit_code, stderr)
        words = shorten(" ".join(said[1].split()))
        return engines.refused_command(words) or runtime_failure("Docker", words)

    def _limits(self, request: Request) -> list[str]:
        options = []
        if request.cpus and self.limits_cpus:
            options.append(f"--cpus={min(request.cpus, os.cpu_count() or 1):g}")
        if request.memory and self.limits_memory:
            memory = max(request.memory, _SMALLEST_MEMORY)
            options += [f"--memory={memory}", f"--memory-swap={memory}"]
        return options


def _mount_points(request: Request) -> list[str]:
    """The private folders, and the way to each mount within them: root would make it, and only root could clear it."""
    private = prelude.private_folders(request.temp)
    folders = list(private.values())
    for top, outer in private.items():
        within = (path for path in request.paths if path.startswith(f"{top}/"))
        folders += [outer + os.path.dirname(path)[len(top) :] for path in within]
    return folders


def _gpus(env: Mapping[str, str]) -> tuple[list[str], Mapping[str, str]]:
    if gpus.is_amd():
        return [f"--device={path}" for path in gpus.device_files()], env
    devices = ",".join(gpus.own_devices(env))
    return [f'--gpus="device={devices}"' if devices else "--gpus=all"], gpus.renumbered(env)
