"""The runtimes that work on this node, as one: each image goes to the first that can start it."""

from __future__ import annotations

import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from towline_containers.base import ContainerError, Driver
from towline_containers.image import Image
from towline_containers.registry.credentials import Credentials
from towline_containers.source import Source
from towline_containers.store.trees import remove
from towline_containers.survey import Finding, survey


def find_runtime(environ: Mapping[str, str], explain: Callable[[str], object] = lambda why: None) -> Runtime | None:
    """None if no runtime on `environ`'s PATH works, after `explain` for each. TOWLINE_RUNTIME chooses among them."""
    findings = survey(environ)
    if any(finding.driver for finding in findings):
        return Runtime(findings, environ)
    for finding in findings:
        explain(f"the container runtime {finding.name} cannot be used: {' '.join(finding.detail.split())}")
    return None


class Runtime:
    def __init__(self, findings: Sequence[Finding], environ: Mapping[str, str]) -> None:
        self.findings = findings
        self._drivers = [finding.driver for finding in findings if finding.driver]
        self.names = [driver.name for driver in self._drivers]
        self.name = self.names[0]
        self.kinds = sorted({kind for driver in self._drivers for kind in driver.kinds})
        self.runs_ranks = self._drivers[0].runs_ranks
        self._environ = dict(environ)
        self._locks: dict[tuple[str, Path], threading.Lock] = {}
        self._ready: dict[tuple[str, Path], Image] = {}

    def prepare(
        self, image: str, cache: Path, *, shared_cache: Path | None = None, credentials: Credentials | None = None
    ) -> Image:
        """Fetches `image`, an absolute path or a URL, into one user's `cache` if need be, and finds how it starts.

        Blocks, and may be called from several threads: the work is done once. Raises ContainerError.
        """
        cache = cache.absolute()
        # A lock for each image, so that a long pull delays no other.
        with self._locks.setdefault((image, cache), threading.Lock()):
            if (image, cache) not in self._ready:
                try:
                    self._ready[image, cache] = self._prepare(image, cache, shared_cache, credentials)
                except OSError as error:
                    raise ContainerError(
                        f"Cannot prepare the image {image}: {error}",
                        "Check that the pilot's scratch folder is writable and has room.",
                        blames_node=True,
                    ) from error
            return self._ready[image, cache]

    def _prepare(self, image: str, cache: Path, shared_cache: Path | None, credentials: Credentials | None) -> Image:
        cache.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix="image-", dir=cache))
        try:
            source = Source(image, folder, self._environ, shared_cache, credentials)
            return _first_to_start(self._able_drivers(source), source, folder)
        except BaseException:
            remove(folder)
            raise

    def _able_drivers(self, source: Source) -> list[Driver]:
        if drivers := [driver for driver in self._drivers if source.kind in driver.kinds]:
            return drivers
        needed = "Apptainer or Singularity" if source.kind == "sif" else "a runtime that starts folders"
        raise ContainerError(
            f"The image {source.name} needs {needed}, and this node has only {', '.join(self.names)}.",
            "Name a docker:// image, which every runtime runs, or load Apptainer in the site's `setup`.",
            blames_node=True,
        )


def _first_to_start(drivers: Sequence[Driver], source: Source, folder: Path) -> Image:
    refusals: dict[str, ContainerError] = {}
    for driver in drivers:
        try:
            return Image(driver.name, *driver.start(source, folder), str(folder))
        except ContainerError as refusal:
            if not refusal.blames_node:
                raise
            refusals.setdefault(refusal.cause, refusal)
    first, *others = refusals.values()
    raise ContainerError("\n".join(refusals), first.fix, blames_node=True) if others else first
