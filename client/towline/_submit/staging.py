"""Decide, for one task, which of the paths that it names are uploaded and which are the node's own."""

import os
import posixpath
import re
import sys
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from towline._submit.files import Files, missing
from towline_core.errors import InputError
from towline_wire.archive import is_safe_name

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
_NODE_PROGRAMS = ("/bin", "/usr/bin")
_NODE_IMAGES = "/cvmfs/"

Task = dict[str, Any]  # some keys of a `TaskDescription`


class Placed(NamedTuple):
    """A file as the pilot names it, and the input that brings it there unless it is the node's own."""

    name: str | None
    inputs: list[dict[str, str]]


class Stager:
    def __init__(self, folder: Path, files: Files) -> None:
        self._folder = str(folder)
        self._files = files
        self._checked: set[str] = set()

    def initialdir(self, task: Task) -> str:
        return os.path.abspath(os.path.join(self._folder, task.get("initialdir") or ""))

    def existing_initialdir(self, task: Task) -> str:
        folder = self.initialdir(task)
        if task.get("in_place") and sys.platform == "win32":
            raise InputError(f"no node shares the Windows folder {folder}", fix="Set should_transfer_files = YES.")
        if not os.path.isdir(folder) and not task.get("in_place"):
            raise missing(folder, "initialdir")
        return folder

    def program(self, task: Task) -> Placed:
        written = task["executable"]
        path = os.path.abspath(os.path.join(self._folder, written))
        if task.get("in_place") and written and ("/" in written or os.path.exists(path)):
            return Placed(path, [])
        if task.get("in_place") or not self._is_uploaded(task, path):
            return Placed(written, [])
        if path not in self._checked:
            _check_program(written, path)
            self._checked.add(path)
        self._files.scripts.add(path)
        name = os.path.basename(path)
        return Placed(name, [{"name": name, "digest": self._digest(path), "kind": "program"}])

    def inputs(self, task: Task) -> list[dict[str, str]]:
        if task.get("in_place"):
            return []
        return [self._input(task, written) for written in task["inputs"] if written]

    def stdin(self, task: Task) -> Placed:
        written = task.get("stdin")
        if not written or task.get("in_place"):
            return Placed(written, [])
        staged = self._input(task, written)
        return Placed(staged["name"], [staged])

    def image(self, task: Task) -> Any:
        written = task.get("container")
        if not written or (_URL.match(written) and not written.startswith("file://")):
            return written or None
        path = os.path.abspath(os.path.join(self.initialdir(task), written.removeprefix("file://")))
        on_node = written.startswith(("file://", _NODE_IMAGES)) or task.get("in_place")
        if on_node or task.get("transfer_container") is False:
            given = written.removeprefix("file://")
            return posixpath.normpath(given) if posixpath.isabs(given) else path
        if not os.path.exists(path):
            error = missing(path, "container_image")
            error.fix = f"{error.fix} For a path on the nodes write file://PATH, and for a registry docker://NAME."
            raise error
        content = self._files.add(path, "container_image", keep_links=True)
        return {"name": os.path.basename(path), "digest": content.digest, "kind": content.kind}

    def _is_uploaded(self, task: Task, path: str) -> bool:
        written = task["executable"]
        if not written or task.get("transfer_executable") is not None:
            return bool(written and task["transfer_executable"])
        if not posixpath.isabs(written):
            return os.path.exists(path) or not task.get("container") or "/" in written
        if task.get("container"):
            return Path(path).is_relative_to(self._folder) and os.path.exists(path)
        return posixpath.dirname(written) not in _NODE_PROGRAMS

    def _input(self, task: Task, written: str) -> dict[str, str]:
        if _URL.match(written) or "$$(" in written:
            cause = f"this version cannot transfer {written}: an input must be a file or folder on this machine"
            raise InputError(cause, fix="Download it first, or let the task fetch it.")
        path = os.path.abspath(os.path.join(self.initialdir(task), written))
        content = self._files.add(path, "input")
        slashed = _with_slashes(written)
        relative = posixpath.normpath(slashed)
        if task.get("preserve_relative_paths") and is_safe_name(relative):
            name = relative
        else:
            name = "" if content.kind == "archive" and slashed.endswith("/") else os.path.basename(path)
        return {"name": name, "digest": content.digest, "kind": content.kind}

    def _digest(self, path: str) -> str:
        return self._files.add(path, "executable").digest


def _with_slashes(written: str) -> str:
    """As a node would read the path. One that names a drive stays absolute."""
    if sys.platform == "win32":
        return ("/" if PureWindowsPath(written).drive else "") + written.replace("\\", "/")
    return written


def check_distinct(inputs: list[dict[str, str]]) -> None:
    seen: dict[str, str] = {}
    for each in inputs:
        if each["name"] and seen.setdefault(each["name"], each["digest"]) != each["digest"]:
            cause = f"two different inputs would both be {each['name']} in the task's folder"
            raise InputError(cause, fix="Rename one, or set preserve_relative_paths = true.")


def check_output(name: str) -> None:
    relative = posixpath.normpath(name)
    if relative != "." and not is_safe_name(relative):
        fix = "Have the task write it in its own folder; transfer_output_remaps says where it lands here."
        raise InputError(f"the output {name} lies outside the task's folder", fix=fix)


def check_destination(path: str) -> None:
    if _URL.match(path):
        raise InputError(f"this version cannot send outputs to {path}", fix="Name a path on this machine.")


def check_writable(path: str) -> None:
    if os.path.isdir(path):
        raise InputError(f"{path} is a folder, but a file is to be written there", fix="Name a file.")
    nearest = next(folder for folder in Path(path).parents if os.path.exists(folder))
    is_device = path.startswith("/dev/") and os.path.exists(path)
    if not (is_device or (nearest.is_dir() and os.access(nearest, os.W_OK))):
        raise InputError(f"cannot write {path}: {nearest} is no folder that you can write to", fix="Choose another.")


def _check_program(written: str, path: str) -> None:
    if not os.path.exists(path):
        error = missing(path, "executable")
        if not written.startswith("."):
            error.fix = f"{error.fix} If the nodes have it, set transfer_executable = false."
        raise error
    if not os.path.isfile(path):
        raise InputError(f"the executable {path} is not a file")
    if os.access(path, os.R_OK):
        with open(path, "rb") as file:
            line = file.readline(512)
        if line.removeprefix(b"\xef\xbb\xbf").startswith(b"#!") and (line.endswith(b"\r\n") or line[0] != ord("#")):
            cause = f"the script {written} was saved for Windows (CRLF line ends, or a BOM), so no node could start it"
            raise InputError(cause, fix=f"Convert it: dos2unix {written}")
