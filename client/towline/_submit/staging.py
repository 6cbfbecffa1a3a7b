"""Decide, for one task, which of the paths that it names are uploaded and which are the node's own."""

import json
import os
import posixpath
import sys
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from towline._submit.checks import check_image, check_program, check_reference
from towline._submit.credentials import find_s3_access
from towline._submit.files import Files, missing
from towline._submit.secrets import read_secrets
from towline._submit.sharing import Sharing
from towline_core.errors import InputError
from towline_wire.archive import is_safe_name
from towline_wire.urls import BULKY_BYTES, file_path, public, scheme_of

# The container runtime pulls these itself.
_REGISTRIES = ("docker", "oras", "library", "shub")
_NODE_PROGRAMS = ("/bin", "/usr/bin")
_NODE_IMAGES = "/cvmfs/"

Task = dict[str, Any]  # some keys of a `TaskDescription`


class Placed(NamedTuple):
    """A file as the pilot names it, and the input that brings it there unless it is the node's own."""

    name: str | None
    inputs: list[dict[str, str]]


class Stager:
    """For one part."""

    def __init__(self, folder: Path, files: Files, sharing: Sharing, *, waits: bool = False) -> None:
        """A bundle that `waits` for others may name shared inputs that those have yet to write."""
        self._waits = waits
        self.folder = str(folder)
        self.sharing = sharing
        self.schemes: set[str] = set()  # of the URLs that it has seen
        self._files = files
        self._checked: set[str] = set()
        self._accesses: dict[str, str] = {}

    def initialdir(self, task: Task) -> str:
        return os.path.abspath(os.path.join(self.folder, task.get("initialdir") or ""))

    def existing_initialdir(self, task: Task) -> str:
        folder = self.initialdir(task)
        if task.get("in_place") and sys.platform == "win32":
            raise InputError(f"no node shares the Windows folder {folder}", fix="Set should_transfer_files = YES.")
        if not os.path.isdir(folder) and not task.get("in_place") and not self._is_shared(folder, "initialdir"):
            raise missing(folder, "initialdir")
        return folder

    def program(self, task: Task) -> Placed:
        written = task["executable"]
        path = os.path.abspath(os.path.join(self.folder, written))
        if task.get("in_place") and written and ("/" in written or os.path.exists(path)):
            return Placed(path, [])
        if task.get("in_place") or not self._is_uploaded(task, path):
            return Placed(written, [])
        if path not in self._checked:
            check_program(written, path)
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
        if written and task.get("in_place") and scheme_of(written):
            raise InputError(f"{public(written)} is a URL, but should_transfer_files is NO", fix="Name a file.")
        if not written or task.get("in_place"):
            return Placed(written, [])
        staged = self._input(task, written)
        return Placed(staged["name"], [staged])

    def image(self, task: Task) -> Any:
        written = task.get("container")
        scheme = scheme_of(written or "")
        if not written:
            return None
        if scheme in _REGISTRIES:
            check_reference(written)
            return written
        if scheme not in (None, "file"):
            return self._url_input(written)
        path = os.path.abspath(os.path.join(self.initialdir(task), written.removeprefix("file://")))
        on_node = written.startswith(("file://", _NODE_IMAGES)) or task.get("in_place")
        if on_node or task.get("transfer_container") is False:
            given = written.removeprefix("file://")
            return posixpath.normpath(given) if posixpath.isabs(given) else path
        if path not in self._checked:
            check_image(written, path)
            self._checked.add(path)
        if self._is_shared(path, "container_image"):
            return path
        if not os.path.exists(path):
            error = missing(path, "container_image")
            error.fix = f"{error.fix} For a path on the nodes write file://PATH, and for a registry docker://NAME."
            raise error
        content = self._files.add(path, "container_image", keep_links=True)
        return {"name": os.path.basename(path), "digest": content.digest, "kind": content.kind}

    def plugins(self, task: Task) -> dict[str, dict[str, str]]:
        if task.get("container"):
            fix = "Ask the site to add the plugin, or fetch the files from the task's own script."
            raise InputError("transfer_plugins would run outside the task's container", fix=fix)
        paths = {scheme: os.path.join(self.initialdir(task), written) for scheme, written in task["plugins"].items()}
        return {scheme: {"digest": self._files.add(path, "plugin").digest} for scheme, path in paths.items()}

    def s3_access(self, task: Task) -> str:
        """Gives its digest."""
        given = task.get("s3") or {}
        key = json.dumps([given, self.initialdir(task) if given.keys() - {"region"} else None])
        if key not in self._accesses:
            access = find_s3_access(given, self.initialdir(task), os.environ)
            self._accesses[key] = self._files.add_secret(json.dumps(access).encode())
        return self._accesses[key]

    def secrets(self, task: Task) -> str | None:
        """Gives their digest."""
        content = read_secrets(task["secrets"], self.initialdir(task), os.environ) if task["secrets"] else None
        return self._files.add_secret(content) if content else None

    def bulky_key(self, wanted: str | dict[str, str]) -> str | None:
        """By which a pilot says that it holds this input or image. The size behind a URL is unknown here."""
        if isinstance(wanted, str):
            return wanted if scheme_of(wanted) else None
        if "url" in wanted:
            return public(wanted["url"])
        return wanted["digest"] if self._files.size(wanted["digest"]) >= BULKY_BYTES else None

    def note_url(self, url: str) -> None:
        scheme = scheme_of(url)
        if scheme is None:
            raise InputError(f"{url} is not a URL", fix="Write it like s3://bucket/results, or use initialdir.")
        if scheme == "file" and not file_path(url).startswith("/"):
            raise InputError(f"{url} names no absolute path", fix="Write it with three slashes: file:///data/x.")
        if scheme in ("http", "https", "s3") and url.partition("://")[2][:1] in ("", "/"):
            raise InputError(f"{public(url)} names no host or bucket", fix=f"Write it like {scheme}://NAME/PATH.")
        self.schemes.add(scheme)

    def _is_shared(self, path: str, role: str) -> bool:
        if not self.sharing.claim(path):
            return False
        # A laptop may lack the whole folder, and still name files in it.
        is_absent = not os.path.exists(path) and os.path.isdir(self.sharing.root_of(path) or "")
        if is_absent and not (self._waits and role == "input"):
            raise missing(path, role)
        return True

    def _url_input(self, url: str) -> dict[str, str]:
        self.note_url(url)
        _, slash, name = public(url).partition("://")[2].rpartition("/")
        is_contents = slash and not name and scheme_of(url) not in ("http", "https")
        if not (is_contents or (slash and is_safe_name(name))):
            why = " An HTTP server cannot give a whole folder." if scheme_of(url) in ("http", "https") else ""
            fix = f"End it with a slash and the file's name.{why}"
            raise InputError(f"{public(url)} names no file", fix=fix)
        return {"name": name, "url": url, "kind": "file"}

    def _is_uploaded(self, task: Task, path: str) -> bool:
        written = task["executable"]
        if not written or task.get("transfer_executable") is not None:
            return bool(written and task["transfer_executable"])
        if not posixpath.isabs(written):
            return os.path.exists(path) or not task.get("container") or "/" in written
        if task.get("container"):
            return Path(path).is_relative_to(self.folder) and os.path.exists(path)
        return posixpath.dirname(written) not in _NODE_PROGRAMS

    def _input(self, task: Task, written: str) -> dict[str, str]:
        if scheme_of(written):
            return self._url_input(written)
        if "$$(" in written:
            cause = f"{written} would be known only on a node, and inputs are uploaded at submission"
            raise InputError(cause, fix="Use $$() only in a URL, such as file:///data/$$(Arch).tar.")
        path = os.path.abspath(os.path.join(self.initialdir(task), written))
        if self._is_shared(path, "input"):
            self._files.note_shared(path)
            source, is_folder = {"url": f"file://{path}", "kind": "file"}, not os.path.isfile(path)
        else:
            content = self._files.add(path, "input")
            source, is_folder = {"digest": content.digest, "kind": content.kind}, content.kind == "archive"
        slashed = _with_slashes(written)
        relative = posixpath.normpath(slashed)
        if task.get("preserve_relative_paths") and is_safe_name(relative):
            name = relative
        else:
            name = "" if is_folder and slashed.endswith("/") else os.path.basename(path)
        return {"name": name, **source}

    def _digest(self, path: str) -> str:
        return self._files.add(path, "executable").digest


def image_kind(image: str | dict[str, str] | None) -> str | None:
    """None where only a node can tell."""
    if isinstance(image, dict):
        return "folder" if image["kind"] == "archive" else "sif"
    if image and scheme_of(image):
        return "registry" if scheme_of(image) == "docker" else "sif"
    return "sif" if image and image.endswith(".sif") else None


def _with_slashes(written: str) -> str:
    """As a node would read the path. One that names a drive stays absolute."""
    if sys.platform == "win32":
        return ("/" if PureWindowsPath(written).drive else "") + written.replace("\\", "/")
    return written
