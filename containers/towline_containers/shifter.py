"""Shifter, whose images are pulled once for the whole site by its own gateway."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from towline_containers import prelude, trial
from towline_containers.base import (
    Config,
    ContainerError,
    HostCommand,
    Request,
    cannot_execute,
    missing_command,
    runtime_failure,
)
from towline_containers.calls import START_SECONDS, TRANSFER_SECONDS, answer, host_variables, last_lines, locate, run
from towline_containers.detour import as_lines
from towline_containers.references import DOCKER_HUB, parse_reference
from towline_containers.registry.manifests import Manifest
from towline_containers.source import Source

_EXEC_FAILED = re.compile(r"^\S*shifter: (.+): ([^:\n]+)\n?\Z", re.MULTILINE)
_FAILED = re.compile(
    r"^(?:FAILED to (?:parse udiRoot|find requested image|setup image|lookup \w+ image)|FAILED permission denied to "
    r"image|Failed to (?:parse volume map|setup container environment|setup module|lookup username)|"
    r"Not running with root privileges).*",
    re.MULTILINE,
)
_LIST_MOUNTS = 'while read -r device place rest; do echo "$place"; done </proc/self/mounts'


class Shifter:
    name = "shifter"
    kinds: tuple[str, ...] = ("registry",)
    runs_ranks = True

    def __init__(self, path: str, environ: Mapping[str, str]) -> None:
        self._path = path
        self._environ = host_variables(environ, "SHIFTER_MODULE")
        self._manager = locate("shifterimg", environ) or os.path.join(os.path.dirname(path), "shifterimg")

    def check(self, folder: Path, seconds: float) -> str:
        if not os.access(self._manager, os.X_OK):
            raise ContainerError("shifterimg is not on PATH")
        # It reads the site's settings before its options.
        answer([self._path, "--help"], self._environ, seconds)
        return "installed"

    def start(self, source: Source, folder: Path) -> tuple[ShifterLauncher, Config]:
        # The gateway knows only the pilot's account. The registry says whether this user may have the image.
        manifest, config = source.describe()
        launcher = ShifterLauncher(self._path, self._environ, self._pull(source, manifest, folder), ("/tmp",))
        if not trial.has_shell(launcher, folder):
            return launcher, config
        mounts = [place for place in trial.run_script(launcher, _LIST_MOUNTS, folder).stdout.split() if place != "/"]
        return launcher._replace(has_shell=True, site_mounts=(*mounts, "/tmp")), config

    def _pull(self, source: Source, manifest: Manifest, folder: Path) -> str:
        """The gateway's id of the image, which is one of the image's digests."""
        reference = parse_reference(source.name)
        name = reference.repository.removeprefix("library/")
        name = name if reference.host == DOCKER_HUB else f"{reference.host}/{reference.repository}"
        expected = {digest.partition(":")[2] for digest in (*manifest.digests, manifest.config.digest)}
        only_us = ["--user", str(os.geteuid())] if source.credentials else []
        problems = []
        # Not every gateway pulls by digest.
        for version in (*([f":{reference.tag}"] if reference.tag else []), f"@{manifest.digests[0]}"):
            image = f"docker:{name}{version}"
            if (found := self._look_up(image, folder)) not in expected:
                pulled = run([self._manager, *only_us, "pull", image], self._environ, folder, TRANSFER_SECONDS)
                found = self._look_up(image, folder)
                words = f"it has another image ({found[:12]})" if found else last_lines(pulled.stdout + pulled.stderr)
                problems.append(f"{image}: {words}")
            if found in expected:
                return found
        raise ContainerError(
            f"Shifter cannot get {source.name}: {'; '.join(problems)}",
            "If the tag has moved, submit again. A private image needs `shifterimg login` on the site.",
            blames_node=True,
        )

    def _look_up(self, image: str, folder: Path) -> str:
        outcome = run([self._manager, "lookup", image], self._environ, folder, START_SECONDS)
        return outcome.stdout.strip() if outcome.status == 0 else ""


class ShifterLauncher(NamedTuple):
    path: str
    environ: Mapping[str, str]
    identifier: str
    site_mounts: tuple[str, ...]  # what every container sees of the node, and no volume may cover
    has_shell: bool = False

    def command(self, request: Request) -> HostCommand:
        argv, variables, carrier = as_lines(request, has_shell=self.has_shell, trims=True)
        variables = "\n".join([variables, *(f"{name}={value}" for name, value in carrier.items())])
        host = {**self.environ, prelude.LINES_CARRIER: variables}
        options = [f"--image=id:{self.identifier}", f"--workdir={request.workdir}"]
        shown = tuple(f"{place}/" for place in self.site_mounts)
        options += [f"--volume={path}:{path}" for path in request.paths if not f"{path}/".startswith(shown)]
        lines = [prelude.make_folders([request.temp]), *prelude.write_variables(request.temp)]
        if request.rank:
            lines += prelude.keep_launcher_variables(self.environ)
        else:
            options.append("--clearenv")
        lines.append(f'exec {shlex.quote(self.path)} --env-file="$towline_file" "$@"')
        return prelude.through_shell(lines, [*options, "--", *argv]), host

    def diagnose(self, exit_code: int, stderr: str) -> ContainerError | None:
        if exit_code == 127 and (failed := _EXEC_FAILED.search(stderr)):
            return missing_command(failed[1]) if "No such" in failed[2] else cannot_execute(f"{failed[1]}: {failed[2]}")
        if exit_code == 1 and _FAILED.search(stderr):
            return runtime_failure("Shifter", last_lines(stderr))
        return None
