"""Decide, for one task, which of the paths that it names are uploaded and which are the node's own."""

import json
import os
import posixpath
import sys
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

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
            _check_reference(written)
            return written
        if scheme not in (None, "file"):
            return self._url_input(written)
        path = os.path.abspath(os.path.join(self.initialdir(task), written.removeprefix("file://")))
        on_node = written.startswith(("file://", _NODE_IMAGES)) or task.get("in_place")
        if on_node or task.get("transfer_container") is False:
            given = written.removeprefix("file://")
            return posixpath.normpath(given) if posixpath.isabs(given) else path
        if path not in self._checked:
            _check_image(written, path)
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


def check_distinct(inputs: list[dict[str, str]]) -> None:
    seen: dict[str, str] = {}
    for each in inputs:
        source = each.get("digest") or each["url"]
        if each["name"] and seen.setdefault(each["name"], source) != source:
            cause = f"two different inputs would both be {each['name']} in the task's folder"
            raise InputError(cause, fix="Rename one, or set preserve_relative_paths = true.")


def check_output(name: str) -> None:
    if "*" in name:
        fix = "Name each file, or a folder that holds them. Without the list, every new file comes home."
        raise InputError(f"the output {name} is a pattern, which is not expanded", fix=fix)
    relative = posixpath.normpath(name)
    if relative != "." and not is_safe_name(relative):
        fix = "Have the task write it in its own folder; transfer_output_remaps says where it lands here."
        raise InputError(f"the output {name} lies outside the task's folder", fix=fix)


def check_checkpoint_file(name: str) -> None:
    if "*" in name:
        fix = "Name each file, or a folder that holds them."
        raise InputError(f"the checkpoint file {name} is a pattern, which is not expanded", fix=fix)
    relative = posixpath.normpath(name)
    if relative != "." and not is_safe_name(relative):
        fix = "Have the task write it in its own folder."
        raise InputError(f"the checkpoint file {name} lies outside the task's folder", fix=fix)


def check_ranks(task: Task) -> None:
    name = posixpath.basename(task.get("executable") or "")
    if (
        (task.get("mpi_ranks") or 1) != 1
        and name.partition(".")[0] in ("mpiexec", "mpirun", "srun")
        and not name.endswith(".sh")
    ):
        cause = f"{name} would be started once for each rank, so the whole job would run {task['mpi_ranks']} times"
        raise InputError(cause, fix="Name the MPI program itself; Towline starts the launcher.")


def check_writable(path: str) -> None:
    if os.path.isdir(path):
        raise InputError(f"{path} is a folder, but a file is to be written there", fix="Name a file.")
    nearest = next(folder for folder in Path(path).parents if os.path.exists(folder))
    is_device = path.startswith("/dev/") and os.path.exists(path)
    if not (is_device or (nearest.is_dir() and os.access(nearest, os.W_OK))):
        raise InputError(f"cannot write {path}: {nearest} is no folder that you can write to", fix="Choose another.")


def _check_reference(url: str) -> None:
    # Most bundles name no image.
    from towline_containers import ContainerError, references

    try:
        if references.in_registry(url) and "$$(" not in url:
            references.parse_reference(url)
    except ContainerError as error:
        raise InputError(error.cause.rstrip("."), fix=error.fix) from None


def _check_image(written: str, path: str) -> None:
    from towline_containers import formats

    start = formats.first_bytes(Path(path))
    if formats.is_definition(start):
        raise InputError(f"{written} is a definition, not an image", fix=f"Build it: towline image build {written}")
    if formats.is_text(start):
        raise InputError(f"{written} is text, not an image", fix="Name a SIF, a root folder, or docker://NAME.")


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
