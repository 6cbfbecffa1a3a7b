"""Brings an image onto the node once, in a form that this user can start."""

from __future__ import annotations

import os
import shutil
import tempfile
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from towline_containers.apptainer.image import ApptainerImage
from towline_containers.apptainer.probe import StartError, probe
from towline_containers.apptainer.program import Program, identify, last_words, locate, run
from towline_containers.base import ContainerError
from towline_containers.references import is_url, on_loopback

# Only a stalled transfer should reach this.
_TRANSFER_SECONDS = 4 * 3600
_LAYERS = "layers"


class Apptainer:
    def __init__(self, path: str, environ: Mapping[str, str]) -> None:
        self.name = os.path.basename(path)
        self._path = path
        self._environ = dict(environ)
        self._locks: dict[tuple[str, Path], threading.Lock] = {}
        self._ready: dict[tuple[str, Path], ApptainerImage] = {}

    @classmethod
    def find(cls, environ: Mapping[str, str]) -> Apptainer | None:
        path = locate(environ)
        return cls(path, environ) if path else None

    def prepare(self, image: str, cache: Path) -> ApptainerImage:
        key = (image, cache.absolute())
        # A lock for each image, so that a long pull delays no other.
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._ready:
                try:
                    self._ready[key] = self._prepare(*key)
                except OSError as error:
                    raise ContainerError(
                        f"Cannot prepare the image {image}: {error}",
                        "Check that the pilot's scratch folder is writable and has room.",
                    ) from error
            return self._ready[key]

    def _prepare(self, image: str, cache: Path) -> ApptainerImage:
        if not is_url(image):
            _require_readable(image)
        cache.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix="image-", dir=cache))
        try:
            # The runtime's own cache would fill the home folder, and pilots on other nodes would race for it. It must
            # not be disabled, though: a runtime that unpacks a SIF to run it then deletes the SIF, whoever owns it.
            program = identify(self._path, self._environ).with_settings(
                CACHEDIR=str(folder / _LAYERS), TMPDIR=str(folder), DISABLE_CACHE="false"
            )
            return _make_startable(program, image, folder)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise


def _require_readable(image: str) -> None:
    if not os.access(image, os.R_OK):
        problem = "cannot be read by this user" if os.path.exists(image) else "does not exist"
        raise ContainerError(
            f"The image {image} {problem} on this node.",
            "Name a path that every node can read, or let Towline transfer the image.",
        )


def _make_startable(program: Program, image: str, folder: Path) -> ApptainerImage:
    path = _pull(program, image, folder) if is_url(image) else Path(image)
    try:
        started = probe(program, path, folder)
    except StartError as refusal:
        # Mounting a SIF takes a setuid runtime or /dev/fuse, and an administrator may forbid either form.
        if path.is_dir() and "configuration disallows" not in refusal.cause:
            raise _unstartable(program, image, refusal.cause) from None
        try:
            return _in_other_form(program, path, folder)
        except StartError as again:
            raise _unstartable(program, image, f"{refusal.cause}\nConverting it did not help: {again.cause}") from None
    if started.unpacks_at_each_start:
        with suppress(StartError):
            return _in_other_form(program, path, folder)
    return started


def _unstartable(program: Program, image: str, words: str) -> ContainerError:
    return ContainerError(
        f"{program.title} cannot start the image {image} on this node: {words}",
        f"Check that it is a SIF file or a root folder, and that `{program.prefix.lower()} exec IMAGE COMMAND` works "
        "for you on a node. That takes user namespaces or a setuid installation.",
    )


def _in_other_form(program: Program, path: Path, folder: Path) -> ApptainerImage:
    """A SIF as a folder, or a folder as a SIF. The first form is dropped if it was only pulled."""
    started = probe(program, _convert(program, str(path), folder, unpacked=path.is_file()), folder)
    if path.parent == folder:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
    return started


def _pull(program: Program, url: str, folder: Path) -> Path:
    if on_loopback(url):
        program = program.with_settings(NOHTTPS="true")
    try:
        # Docker's layers go straight into a folder: packing a SIF takes minutes, and it may have to be unpacked again.
        return _convert(program, url, folder, unpacked=url.startswith("docker://"))
    except StartError as refusal:
        raise ContainerError(
            f"{program.title} cannot pull {url}: {refusal.cause}",
            "Check the name and tag, and that nodes can reach the registry. A private one needs "
            f"{program.prefix}_DOCKER_USERNAME and {program.prefix}_DOCKER_PASSWORD in the pilot's environment.",
        ) from None


def _convert(program: Program, source: str, folder: Path, *, unpacked: bool) -> Path:
    target = folder / ("root" if unpacked else "image.sif")
    # Without --fix-perms, read-only folders in the image would keep an ordinary user from removing it.
    action = ["build", "--sandbox", "--fix-perms"] if unpacked else ["pull" if is_url(source) else "build"]
    outcome = run([program.path, *action, str(target), source], program.environ, folder, _TRANSFER_SECONDS)
    shutil.rmtree(folder / _LAYERS, ignore_errors=True)
    if outcome.status != 0 or not target.exists():
        raise StartError(last_words(outcome.stderr))
    return target
