"""Brings an image into a form that this user can start."""

from __future__ import annotations

import os
import re
import shutil
import stat
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from towline_containers.apptainer.image import ApptainerLauncher
from towline_containers.apptainer.probe import StartError, probe
from towline_containers.apptainer.program import Program, identify, last_words
from towline_containers.base import Config, ContainerError
from towline_containers.calls import TRANSFER_SECONDS, answer, run
from towline_containers.formats import is_packed_image
from towline_containers.references import is_url, on_loopback
from towline_containers.source import Source
from towline_containers.store.trees import furnish, mirror, remove
from towline_wire.room import Room

_LAYERS = "layers"
_FORBIDDEN = re.compile("configuration disallows|not in an allowed|not owned by required")
_BAD_IMAGE = re.compile("image format not recognized|bad superblock|SIF image .* corrupted|image's architecture")
_UNOPENED = "could not open image"
_NO_SUCH_IMAGE = re.compile("not found|does not exist|no such file|unsupported transport", re.IGNORECASE)


class Apptainer:
    kinds: tuple[str, ...] = ("registry", "sif", "folder")
    runs_ranks = True

    def __init__(self, path: str, environ: Mapping[str, str]) -> None:
        self.name = os.path.basename(path)
        self._path = path
        self._environ = dict(environ)

    def check(self, folder: Path, seconds: float) -> str:
        try:
            probe(self._program(folder), furnish(folder / "empty"), folder)
        except StartError as refusal:
            # An administrator who forbids this image may allow others.
            if not _FORBIDDEN.search(refusal.cause):
                raise
        return re.sub(r"^\S+ (?=version)", "", answer([self._path, "--version"], self._environ, seconds))

    def start(self, source: Source, folder: Path) -> tuple[ApptainerLauncher, Config | None]:
        program, config = self._program(folder), None
        if source.kind == "registry":
            path, config = source.tree()
        elif source.name.startswith("oras://"):
            path = source.sif()
        else:
            path = _pull(program, source.name, folder) if is_url(source.name) else Path(source.name)
        launcher = _make_startable(program, source.name, path, folder)
        if launcher.path != str(path) and path.parent == folder:
            remove(path)
        is_plain = config is not None or (path.is_dir() and not (path / ".singularity.d/env").exists())
        return launcher._replace(has_own_scripts=not is_plain), config

    def _program(self, folder: Path) -> Program:
        # The runtime's own cache would fill the home folder, and pilots on other nodes would race for it. It must
        # not be disabled, though: a runtime that unpacks a SIF to run it then deletes the SIF, whoever owns it.
        return identify(self._path, self._environ).with_settings(
            CACHEDIR=str(folder / _LAYERS), TMPDIR=str(folder), DISABLE_CACHE="false"
        )


def _make_startable(program: Program, image: str, path: Path, folder: Path) -> ApptainerLauncher:
    try:
        started = probe(program, path, folder)
    except StartError as refusal:
        if not _may_convert(path, refusal.cause):
            raise _unstartable(program, image, refusal.cause) from None
        try:
            return _in_other_form(program, path, folder)
        except StartError as again:
            raise _unstartable(program, image, f"{refusal.cause}\nConverting it did not help: {again.cause}") from None
    if started.unpacks_at_each_start:
        with suppress(StartError):
            return _in_other_form(program, path, folder)
    return started


def _may_convert(path: Path, refusal: str) -> bool:
    """Mounting a SIF takes a setuid runtime or /dev/fuse, and an administrator may forbid either form."""
    if path.is_dir():
        return "configuration disallows" in refusal
    # `build` takes any file that it cannot open as an image for a definition, and runs its %setup on the host.
    return _UNOPENED not in refusal and is_packed_image(path)


def _unstartable(program: Program, image: str, words: str) -> ContainerError:
    return ContainerError(
        f"{program.title} cannot start the image {image} on this node: {words}",
        f"Check that it is a SIF file or a root folder, and that `{program.prefix.lower()} exec IMAGE COMMAND` works "
        "for you on a node. That takes user namespaces or a setuid installation.",
        blames_node=not _BAD_IMAGE.search(words),
    )


def _in_other_form(program: Program, path: Path, folder: Path) -> ApptainerLauncher:
    """A SIF as a folder, or a folder as a SIF."""
    own = path if folder in path.parents else _own_copy(program, path, folder)
    try:
        converted = _convert(program, str(own), folder, unpacked=own.is_file())
    finally:
        if own != path:
            remove(own)
    return probe(program, converted, folder)


def _own_copy(program: Program, path: Path, folder: Path) -> Path:
    """Whoever can write to the original could put a definition in its place, so we check and convert a copy."""
    copy = folder / "original"
    remove(copy)
    if path.is_dir():
        return mirror(path, copy)
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as original, copy.open("xb") as file:
        status = os.fstat(original.fileno())
        Room().take(str(copy), status.st_size)
        if stat.S_ISREG(status.st_mode):
            shutil.copyfileobj(original, file, 1 << 20)
    if not (is_packed_image(copy) and _opens(program, copy, folder)):
        remove(copy)
        raise StartError("it changed while it was being read, and is no image now")
    return copy


def _opens(program: Program, path: Path, folder: Path) -> bool:
    try:
        probe(program, path, folder)
    except StartError as refusal:
        return _may_convert(path, refusal.cause)
    return True


def _pull(program: Program, url: str, folder: Path) -> Path:
    """From what is not an OCI registry, such as library://."""
    if on_loopback(url):
        program = program.with_settings(NOHTTPS="true")
    try:
        return _convert(program, url, folder, unpacked=False)
    except StartError as refusal:
        raise ContainerError(
            f"{program.title} cannot pull {url}: {refusal.cause}",
            "Check the name and tag, and that nodes can reach it.",
            blames_node=not _NO_SUCH_IMAGE.search(refusal.cause),
        ) from None


def _convert(program: Program, source: str, folder: Path, *, unpacked: bool) -> Path:
    target = folder / ("root" if unpacked else "image.sif")
    # Without --fix-perms, read-only folders in the image would keep an ordinary user from removing it.
    action = ["build", "--sandbox", "--fix-perms"] if unpacked else ["pull" if is_url(source) else "build"]
    outcome = run([program.path, *action, str(target), source], program.environ, folder, TRANSFER_SECONDS)
    shutil.rmtree(folder / _LAYERS, ignore_errors=True)
    if outcome.status != 0 or not target.exists():
        raise StartError(last_words(outcome.stderr))
    return target
