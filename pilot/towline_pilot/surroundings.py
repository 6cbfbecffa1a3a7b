"""What a site tells its pilots through their environment, which its `setup` exports."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path

from towline_pilot.log import log
from towline_pilot.mpi import own_addresses
from towline_pilot.node import task_environment
from towline_pilot.transfers.plugins import find_plugins
from towline_wire.command import Command
from towline_wire.gang import Gang
from towline_wire.units import parse_size
from towline_wire.urls import BUILT_IN_SCHEMES


class Surroundings:
    def __init__(self, environ: Mapping[str, str], environment: dict[str, str], host: str) -> None:
        """`environment` is what bare tasks start from."""
        self.environment = environment
        self.plugins = find_plugins(environ)
        self.launcher = environ.get("TOWLINE_MPI") or "mpiexec"
        self.image_cache = Path(environ["TOWLINE_IMAGE_CACHE"]) if environ.get("TOWLINE_IMAGE_CACHE") else None
        self._host = host
        self._cache_size = environ.get("TOWLINE_CACHE_SIZE")
        self.shared_paths = _folders(environ.get("TOWLINE_SHARED_PATHS", ""))
        self._set_by_site = environ.get("TOWLINE_SETUP_VARIABLES", "").split()

    @property
    def schemes(self) -> str:
        return ",".join(dict.fromkeys((*BUILT_IN_SCHEMES, *sorted(self.plugins))))

    def lone_gang(self, command: Command) -> Gang | None:
        """srun starts a world on one node in the same way as one on several."""
        ranks = command.get("mpi_ranks")
        if not ranks or self.launcher == "mpiexec":
            return None
        secret, addresses = os.urandom(16).hex(), [own_addresses()]
        return Gang(
            secret=secret, place=0, ranks=[ranks], hosts=[self._host], addresses=addresses, launcher=self.launcher
        )

    def cache_limit(self, disk: int) -> int:
        try:
            return parse_size(self._cache_size) if self._cache_size else disk // 4
        except ValueError as error:
            log(f"ignoring TOWLINE_CACHE_SIZE: {error}")
            return disk // 4

    def binds(self, command: Command) -> list[str]:
        """Looks at shared disks, so it may block."""
        folders = dict.fromkeys((*self.shared_paths, *command.get("binds", ())))
        return [folder for folder in folders if folder != command.get("folder") and os.path.isdir(folder)]

    def inherited(self, command: Command, *, is_bare: bool) -> dict[str, str]:
        """What the task gets of the submitter's environment."""
        if not command.get("inherited_env"):
            return {}
        env = task_environment(command["inherited_env"])
        # The submitter's GPUs are not this node's.
        for name in ("CUDA_VISIBLE_DEVICES", *(self._set_by_site if is_bare else ())):
            env.pop(name, None)
        return env

    def before_setup(self, command: Command, *, is_bare: bool) -> dict[str, str]:
        return {**(self.environment if is_bare else {}), **self.inherited(command, is_bare=is_bare)}


def _folders(text: str) -> list[str]:
    """People write them between colons. Site scripts write JSON, which can hold any name."""
    try:
        folders = json.loads(text) if text.startswith("[") else [folder for folder in text.split(":") if folder]
        if all(isinstance(folder, str) and os.path.isabs(folder) for folder in folders):
            return [os.path.normpath(folder) for folder in folders]
    except ValueError:
        pass
    log("ignoring TOWLINE_SHARED_PATHS, which must list absolute paths, such as /data:/home")
    return []
