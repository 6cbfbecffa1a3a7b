"""Charliecloud, of which only ch-run is needed."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from towline_containers import gpus, prelude, trial
from towline_containers.base import (
    Config,
    ContainerError,
    HostCommand,
    Request,
    cannot_execute,
    missing_command,
    runtime_failure,
)
from towline_containers.calls import START_SECONDS, answer, host_variables
from towline_containers.source import Source
from towline_containers.store.trees import furnish, inside, make_mount_point

_CARRIER = "TOWLINE_VALUE_"
_ERROR = re.compile(r"^ch-run\[\d+\]: error: (.+?)(?: \(\w+\.c:\d+[ \d]*\))?\n?\Z", re.MULTILINE)
_EXEC_FAILED = re.compile(r"can't execve\(2\): (.+): ([^:]+)")
# ch-run mounts these from the node in any case.
_ALWAYS_THERE = ("/dev/", "/proc/", "/sys/")


class Charliecloud:
    name = "charliecloud"
    kinds: tuple[str, ...] = ("registry", "folder")
    runs_ranks = True

    def __init__(self, path: str, environ: Mapping[str, str]) -> None:
        self._path = path
        self._environ = {**host_variables(environ), "USER": environ.get("USER") or "towline"}

    def check(self, folder: Path, seconds: float) -> str:
        version = answer([self._path, "--version"], self._environ, seconds)
        trial.has_shell(self._launcher(furnish(folder / "empty"), {}), folder)
        return f"version {version}"

    def start(self, source: Source, folder: Path) -> tuple[CharliecloudLauncher, Config]:
        root, config = source.own_tree()
        launcher = self._launcher(root, gpus.driver_files(self._environ))
        trial.has_shell(launcher, folder)
        return launcher, config or trial.folder_config(root, launcher, folder)

    def _launcher(self, root: Path, driver_files: Mapping[str, str]) -> CharliecloudLauncher:
        # Before 0.31 the home folder was mounted unless one said not to.
        mounts_home = "--home " not in answer([self._path, "--help"], self._environ, START_SECONDS)
        program = [self._path, *(["--no-home"] if mounts_home else [])]
        return CharliecloudLauncher(program, self._environ, root, driver_files)


class CharliecloudLauncher(NamedTuple):
    program: list[str]
    environ: Mapping[str, str]
    root: Path
    driver_files: Mapping[str, str]

    def command(self, request: Request) -> HostCommand:
        env, mounts = request.env, {path: path for path in request.paths if not f"{path}/".startswith(_ALWAYS_THERE)}
        if request.gpus and self.driver_files:
            env = gpus.with_driver_paths(env, "PATH", "LD_LIBRARY_PATH")
            mounts.update(self.driver_files)
        private = prelude.private_folders(request.temp)
        lines, binds = self._mount(mounts, private)
        # ch-run puts the value of a carrier in place of its name, and does not look into that value.
        carriers = {f"{_CARRIER}{number}": value for number, value in enumerate(env.values())}
        settings = [f"--unset-env={name}" for name in (*self.environ, "PWD", "OLDPWD", "SHLVL", "_")]
        settings += [f"--set-env={name}=${carrier}" for name, carrier in zip(env, carriers)]
        host = {**self.environ, **carriers}
        if request.rank:
            lines += [*prelude.keep_launcher_variables(host), *self._mount_launcher_folders(private)]
        start = shlex.join([*self.program, f"--bind={private['/var/tmp']}:{self._inner('/var/tmp')}"])
        # It mounts TMPDIR at /tmp.
        lines += [f"export TMPDIR={shlex.quote(private['/tmp'])}", f'exec {start} "$@"']
        words = [*binds, *settings, f"--unset-env={_CARRIER}*", f"--cd={request.workdir}", str(self.root)]
        return prelude.through_shell(lines, [*words, "--", *request.argv]), host

    def diagnose(self, exit_code: int, stderr: str) -> ContainerError | None:
        said = _ERROR.search(stderr)
        if said is None:
            return None
        if failed := _EXEC_FAILED.fullmatch(said[1]):
            return missing_command(failed[1]) if "No such" in failed[2] else cannot_execute(f"{failed[1]}: {failed[2]}")
        return runtime_failure("Charliecloud", said[1])

    def _mount(self, mounts: Mapping[str, str], private: Mapping[str, str]) -> tuple[list[str], list[str]]:
        """Lines of shell, and options. ch-run makes no mount points: those in the image are made here and now."""
        folders, files, binds = list(private.values()), [], []
        for target, source in mounts.items():
            if ":" in source:
                fix = "Rename it, or use another runtime."
                raise ContainerError(f"Charliecloud cannot mount {source}, for its colon.", fix, blames_node=True)
            is_folder = not os.path.exists(source) or os.path.isdir(source)
            place = next((outer + target[len(top) :] for top, outer in private.items() if _is_in(target, top)), None)
            if place is None:
                make_mount_point(self.root, target, is_folder=is_folder)
            else:
                folders.append(place if is_folder else os.path.dirname(place))
                files += [] if is_folder else [f": >>{shlex.quote(place)}"]
            binds.append(f"--bind={source}:{self._inner(target)}")
        return [prelude.make_folders(folders), *files], binds

    def _mount_launcher_folders(self, private: Mapping[str, str]) -> list[str]:
        cases = [
            f"{top}/*) towline_top={shlex.quote(outer)}${{towline_folder#{top}}} ;;" for top, outer in private.items()
        ]
        return prelude.for_launcher_folders(
            f"case $towline_folder in /dev/* | /tmp) continue ;; {' '.join(cases)} "
            f"*) towline_top={shlex.quote(str(self.root))}$towline_folder ;; esac\n"
            'mkdir -p "$towline_top" && set -- "--bind=$towline_folder" "$@"'
        )

    def _inner(self, path: str) -> str:
        """ch-run would follow the image's absolute links on the node."""
        return "/" + inside(self.root, path).relative_to(self.root).as_posix()


def _is_in(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder}/")
