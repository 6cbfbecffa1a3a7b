"""Refuse at submission what could only fail on a node, or when outputs come home."""

import os
import posixpath
from pathlib import Path
from typing import Any

from towline._submit.files import missing
from towline_core.errors import InputError
from towline_wire.archive import is_safe_name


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
    if not _is_inside(name):
        fix = "Have the task write it in its own folder; transfer_output_remaps says where it lands here."
        raise InputError(f"the output {name} lies outside the task's folder", fix=fix)


def check_checkpoint_file(name: str) -> None:
    if "*" in name:
        fix = "Name each file, or a folder that holds them."
        raise InputError(f"the checkpoint file {name} is a pattern, which is not expanded", fix=fix)
    if not _is_inside(name):
        fix = "Have the task write it in its own folder."
        raise InputError(f"the checkpoint file {name} lies outside the task's folder", fix=fix)


def _is_inside(name: str) -> bool:
    relative = posixpath.normpath(name)
    return relative == "." or is_safe_name(relative)


def check_ranks(task: dict[str, Any]) -> None:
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


def check_reference(url: str) -> None:
    # Most bundles name no image.
    from towline_containers import ContainerError, references

    try:
        if references.in_registry(url) and "$$(" not in url:
            references.parse_reference(url)
    except ContainerError as error:
        raise InputError(error.cause.rstrip("."), fix=error.fix) from None


def check_image(written: str, path: str) -> None:
    from towline_containers import formats

    start = formats.first_bytes(Path(path))
    if formats.is_definition(start):
        raise InputError(f"{written} is a definition, not an image", fix=f"Build it: towline image build {written}")
    if formats.is_text(start):
        raise InputError(f"{written} is text, not an image", fix="Name a SIF, a root folder, or docker://NAME.")


def check_program(written: str, path: str) -> None:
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
