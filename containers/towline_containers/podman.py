"""Rootless Podman. It runs image folders, with a state of its own, and never touches the account's store."""

from __future__ import annotations

import contextlib
import glob
import hashlib
import os
import re
import shlex
import signal
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from towline_containers import engines, gpus, janitor, prelude, trial
from towline_containers.base import Config, ContainerError, HostCommand, Request, cannot_execute, runtime_failure
from towline_containers.calls import answer, host_variables, locate, shorten
from towline_containers.detour import as_lines
from towline_containers.source import Source
from towline_containers.store.trees import furnish, remove

_NO_CONTAINER = "towline: Podman started no container"
# These apply on top of the site's settings. Locks in shared memory would be lost to the account with each killed task.
_SETTINGS = '[engine]\nlock_type = "file"\nevents_logger = "none"\ncgroup_manager = "cgroupfs"\n'
_INIT_PROGRAMS = ("/usr/libexec/podman/catatonit", "/usr/libexec/catatonit/catatonit", "/usr/bin/catatonit")


class Podman:
    name = "podman"
    kinds: tuple[str, ...] = ("registry", "folder")
    runs_ranks = False

    def __init__(self, path: str, environ: Mapping[str, str]) -> None:
        self._path = path
        self._environ = host_variables(environ, "CONTAINERS_CONF")
        # Without cgroups of its own, which only crun allows, a container stays within the batch job's.
        crun, runc = (locate(name, {"PATH": f"{self._environ['PATH']}:/usr/sbin"}) for name in ("crun", "runc"))
        self._flag_sets = [[f"--runtime={crun}", "--cgroups=disabled"]] if crun else []
        self._flag_sets += [[], [f"--runtime={runc}"]] if runc else [[]]

    def check(self, folder: Path, seconds: float) -> str:
        if os.geteuid() == 0:
            raise ContainerError("only rootless Podman is used: root's containers would leave the job's cgroup")
        try:
            environ = self._make_state(folder)
            version = answer([self._path, "--version"], environ, seconds)
            empty = Source(str(furnish(folder / "empty")), folder, {})
            self._first_to_start(empty, environ, folder)
        finally:
            _discard_state(folder)
        return version.removeprefix("podman ")

    def start(self, source: Source, folder: Path) -> tuple[PodmanLauncher, Config]:
        root, config = source.tree()
        try:
            launcher = self._first_to_start(source, self._make_state(folder), folder)
        except BaseException:
            _discard_state(folder)
            raise
        has_cdi = any(glob.glob(f"{place}/cdi/*nvidia*") for place in ("/etc", "/var/run"))
        launcher = launcher._replace(has_cdi=has_cdi, driver_files=gpus.driver_files(self._environ))
        return launcher, config or trial.folder_config(root, launcher, folder)

    def _make_state(self, folder: Path) -> dict[str, str]:
        home = folder / "podman"
        (home / ".config/containers").mkdir(parents=True)
        (home / ".config/containers/containers.conf").write_text(_SETTINGS)
        # If this path is longer than 39 characters, version 4 waits 20 seconds after each container.
        running = tempfile.mkdtemp(prefix="towline-podman-", dir="/tmp")
        (home / "run").symlink_to(running)
        # Also if the state is discarded first: a container's late clean-up may make the folder again.
        janitor.remove_afterwards(running)
        # Its monitor refuses paths that are not ASCII, unless the locale allows them.
        places = {"HOME": str(home), "TMPDIR": str(home), "XDG_RUNTIME_DIR": running}
        return {**self._environ, **places, "LC_ALL": "C.UTF-8"}

    def _first_to_start(self, source: Source, environ: Mapping[str, str], folder: Path) -> PodmanLauncher:
        program = [self._path, "--log-level=error", "--storage-driver=vfs", "run"]
        # As process 1, a task would ignore TERM unless it has a handler.
        init = next(([f"--init-path={path}", "--init"] for path in _INIT_PROGRAMS if os.path.exists(path)), [])
        refusals = []
        for root in _forms(source):
            for flags in self._flag_sets:
                launcher = PodmanLauncher([*program, *flags, *init], environ, root)
                try:
                    launcher = launcher._replace(has_shell=trial.has_shell(launcher, folder))
                except ContainerError as refusal:
                    refusals.append(refusal.cause)
                    continue
                self._flag_sets = sorted(self._flag_sets, key=lambda each: each != flags)
                return launcher
        raise ContainerError(
            "; ".join(dict.fromkeys(refusals)),
            "Check that `podman run` works for you on a node. That takes user namespaces, and crun or runc.",
            blames_node=True,
        )


def _forms(source: Source) -> Iterator[str]:
    """Under an overlay the image stays untouched. Where there is none, mount points are made in a tree of our own."""
    yield f"{source.tree()[0]}:O"
    yield str(source.own_tree()[0])


def _discard_state(folder: Path) -> None:
    running = (folder / "podman/run").resolve()
    # This process holds the user namespace of the state's containers, and would stay for good.
    with contextlib.suppress(OSError, ValueError):
        os.kill(int((running / "libpod/tmp/pause.pid").read_text()), signal.SIGKILL)
    remove(running)


class PodmanLauncher(NamedTuple):
    program: list[str]
    environ: Mapping[str, str]
    root: str
    has_shell: bool = False
    has_cdi: bool = False
    driver_files: Mapping[str, str] = {}

    def command(self, request: Request) -> HostCommand:
        engines.refuse_ranks(request, "Podman")
        gpu_options, env = self._gpus(request.env) if request.gpus else ([], request.env)
        argv, variables, carrier = as_lines(request._replace(env=env), has_shell=self.has_shell)
        # The container's root is the pilot's user.
        options = [*engines.RUN_OPTIONS, "--rm", "--read-only-tmpfs=false", "--http-proxy=false", "--user=0:0"]
        options += ["--group-add=keep-groups", engines.shared_memory_option(request), f"--workdir={request.workdir}"]
        options += [_mount(target, source) for target, source in engines.mounts(request).items()]
        options += [*gpu_options, *(f"--env={name}" for name in carrier)]
        lines = [
            prelude.make_folders(prelude.private_folders(request.temp).values()),
            *prelude.write_variables(request.temp),
            *self._run_in_own_store(request.temp),
            'set -- "$?"',
            f'[ -s "$towline_file.pid" ] || echo {shlex.quote(_NO_CONTAINER)} >&2',
            'exit "$1"',
        ]
        host = {**self.environ, prelude.LINES_CARRIER: variables, **carrier}
        return prelude.through_shell(lines, [*options, "--rootfs", self.root, *argv]), host

    def diagnose(self, exit_code: int, stderr: str) -> ContainerError | None:
        said, marker, rest = stderr.rpartition(_NO_CONTAINER)
        error = re.search(r'^(?:Error: |time="\S+" level=error msg=)(.+)', said, re.MULTILINE | re.DOTALL)
        if not marker or rest.strip() or not (error or exit_code in (125, 126, 127)):
            return engines.failed_exec(exit_code, stderr) or _init_failure(exit_code, stderr)
        words = shorten(" ".join((error[1] if error else said).split()))
        return engines.refused_command(words) or runtime_failure("Podman", words)

    def _run_in_own_store(self, temp: str) -> list[str]:
        """The record of a killed container can jam a store for good. So each slot has one, and drops it if in doubt."""
        store = shlex.quote(f"{self.environ['HOME']}/store-{hashlib.sha256(os.fsencode(temp)).hexdigest()[:16]}")
        files = f'--root={store} --env-file="$towline_file" --pidfile="$towline_file.pid"'
        return [
            # Podman may still be cleaning up after that container, and writing there.
            f"[ -s {store}.busy ] && {{ rm -rf {store} 2>/dev/null || {{ sleep 2; rm -rf {store}; }}; }}",
            f"echo >{store}.busy",
            # This shell stays, since Podman's own statuses and errors could be any task's.
            "trap : INT TERM",
            f'{shlex.join(self.program)} {files} "$@" && : >{store}.busy && exit',
        ]

    def _gpus(self, env: Mapping[str, str]) -> tuple[list[str], Mapping[str, str]]:
        if self.has_cdi:
            devices = gpus.own_devices(env) or ["all"]
            return [f"--device=nvidia.com/gpu={device}" for device in devices], gpus.renumbered(env)
        options = [f"--device={path}" for path in gpus.device_files()]
        options += [f"--volume={source}:{target}:ro" for target, source in self.driver_files.items()]
        return options, gpus.with_driver_paths(env, "PATH", "LD_LIBRARY_PATH") if self.driver_files else env


def _mount(target: str, source: str) -> str:
    # --volume splits at colons, and the --mount of older versions at any comma.
    return engines.mount_option(target, source) if ":" in target + source else f"--volume={source}:{target}"


def _init_failure(exit_code: int, stderr: str) -> ContainerError | None:
    said = re.fullmatch(r"ERROR \(catatonit:\d+\): failed to exec pid1: (.+)\s*", stderr) if exit_code == 1 else None
    return (
        cannot_execute(f"{said[1]}. Check its path there, and that of the interpreter on any #! line.")
        if said
        else None
    )
