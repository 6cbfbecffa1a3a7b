"""Finds the runtimes that really work on this node, by trying all at once."""

from __future__ import annotations

import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from towline_containers.apptainer import Apptainer
from towline_containers.base import ContainerError, Driver
from towline_containers.calls import START_SECONDS, locate
from towline_containers.charliecloud import Charliecloud
from towline_containers.docker import Docker
from towline_containers.podman import Podman
from towline_containers.shifter import Shifter
from towline_containers.store.trees import remove

# Each one's program and driver, in the order of preference: those made for batch jobs come first.
_RUNTIMES: dict[str, tuple[str, Callable[[str, Mapping[str, str]], Driver]]] = {
    "apptainer": ("apptainer", Apptainer),
    "singularity": ("singularity", Apptainer),
    "charliecloud": ("ch-run", Charliecloud),
    "shifter": ("shifter", Shifter),
    "podman": ("podman", Podman),
    "docker": ("docker", Docker),
}
_PATIENCE_SECONDS = 3.0
_PATIENCE_FOR_CHOSEN_SECONDS = 30.0


class Finding(NamedTuple):
    name: str
    driver: Driver | None  # if it works
    detail: str  # its version, or why it does not work


def survey(environ: Mapping[str, str]) -> list[Finding]:
    """One finding for each runtime that is installed, or that TOWLINE_RUNTIME names."""
    chosen = environ.get("TOWLINE_RUNTIME", "").lower().replace(",", " ").split()
    seconds = _PATIENCE_FOR_CHOSEN_SECONDS if chosen else _PATIENCE_SECONDS
    findings: dict[str, Finding] = {}
    checks = []
    for name in dict.fromkeys(chosen or _installed(environ)):
        if name not in _RUNTIMES:
            findings[name] = Finding(name, None, f"TOWLINE_RUNTIME takes only {', '.join(_RUNTIMES)}")
        elif path := locate(_RUNTIMES[name][0], environ):
            driver = _RUNTIMES[name][1](path, environ)
            # A silent daemon is hung. Any other runtime may only be slow to load, and shows its worth on an image.
            is_daemon = name == "docker"
            findings[name] = Finding(name, None if is_daemon else driver, f"gave no answer within {seconds:g} seconds")
            limit = seconds if is_daemon else START_SECONDS
            checks.append(threading.Thread(target=_check, args=(name, driver, limit, findings), daemon=True))
            checks[-1].start()
        else:
            findings[name] = Finding(name, None, f"{_RUNTIMES[name][0]} is not on PATH")
    deadline = time.monotonic() + seconds
    for check in checks:
        check.join(max(deadline - time.monotonic(), 0))
    return list(findings.values())


def _installed(environ: Mapping[str, str]) -> list[str]:
    if sys.platform != "linux":
        return []
    names = [name for name, (program, _) in _RUNTIMES.items() if locate(program, environ)]
    # Apptainer also installs itself as `singularity`.
    return [name for name in names if name != "singularity" or "apptainer" not in names]


def _check(name: str, driver: Driver, seconds: float, findings: dict[str, Finding]) -> None:
    try:
        folder = Path(tempfile.mkdtemp(prefix="towline-check-"))
        try:
            findings[name] = Finding(name, driver, driver.check(folder, seconds))
        finally:
            remove(folder)
    except ContainerError as error:
        findings[name] = Finding(name, None, error.cause)
    except OSError as error:
        findings[name] = Finding(name, None, str(error))
