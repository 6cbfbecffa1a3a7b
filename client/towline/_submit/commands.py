"""Describe a bundle from Python: a command with `$(name)` in its words, and the items that fill those."""

import os
import posixpath
import re
import time
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from towline._submit.items import Items, as_text
from towline_core.deadlines import lacking_deadline, lateness, parse_deadline, parse_goal
from towline_core.description import BundleDescription, Part
from towline_core.errors import InputError, did_you_mean
from towline_wire.template import INDEX, Row, text_hole
from towline_wire.units import parse_duration, parse_size

Word = str | os.PathLike[str]

_MACRO = re.compile(r"\$\(([A-Za-z_][\w.]*)\)")


def describe_command(
    command: Sequence[Word], items: Items, settings: dict[str, Any], folder: Path, name: str | None, number: int
) -> BundleDescription:
    """`settings` has keys of `TaskDescription`, with sizes and durations as the user wrote them."""
    if callable(command):
        raise InputError("submit runs a program, and not a function", fix="Use executor().submit(function, ...).")
    if isinstance(command, str | bytes | os.PathLike) or not command:
        raise InputError("the command must be a list of words", fix='Write it like ["./sim", "--seed", "$(seed)"].')
    bundle = BundleDescription([], folder.absolute(), name or os.path.basename(command[0]))
    built_in: dict[str, str | int] = {"process": INDEX, "procid": INDEX}
    built_in |= {"cluster": str(number), "clusterid": str(number)}
    spellings = {name.lower(): name for name in items.names} | {name: name for name in items.names}
    columns: dict[str, int] = {}  # only those that are read are sent

    def macro(written: str) -> str | int:
        if name := spellings.get(written) or spellings.get(written.lower()):
            return columns.setdefault(name, len(columns))
        bundle.reads_number |= written.lower().startswith("cluster")
        if written.lower() not in built_in and (fix := did_you_mean(written, items.names)):
            bundle.warnings.append(f"$({written}) names no item's key, so it stays as it is. {fix}")
        return built_in.get(written.lower(), f"$({written})")  # it may be meant for a shell

    def word(value: Word) -> Any:
        pieces = _MACRO.split(as_text(value))
        return text_hole([macro(piece) if position % 2 else piece for position, piece in enumerate(pieces)])

    program = os.fspath(command[0])
    is_path = "/" in program or os.sep in program or isinstance(command[0], os.PathLike)
    taken = {
        posixpath.normpath(posixpath.join(each._into, name))
        for each in settings.get("upstream") or ()
        for name in each._names
    }
    template = {
        "executable": word(program),
        "transfer_executable": is_path and not posixpath.isabs(program) and posixpath.normpath(program) not in taken,
        "args": list(map(word, command[1:])),
    }
    template |= {key: _setting(key, value, word) for key, value in settings.items() if value is not None}
    rows: list[Row] = list(zip(*map(items.column, columns), strict=True))
    bundle.parts.append(Part(template, 0, items.count, rows or None))
    return bundle


def checkpointing(
    exit_code: int | None, interval: str | float | None, files: Sequence[Word] | None
) -> dict[str, Any] | None:
    if exit_code is None and interval is None:
        if files is not None:
            raise InputError("checkpoint_files needs checkpoint_exit_code or checkpoint_interval")
        return None
    if exit_code is not None and not (isinstance(exit_code, int) and 1 <= exit_code <= 255):
        raise InputError(f"checkpoint_exit_code is a number from 1 to 255, not {exit_code!r}")
    if interval == "auto":
        return {"exit_code": exit_code, "interval": interval, "files": files}
    try:
        seconds = None if interval is None else parse_duration(str(interval))
    except ValueError as error:
        raise InputError(f"checkpoint_interval: {error}") from None
    if seconds is not None and seconds < 1:
        raise InputError("checkpoint_interval must be at least 1s")
    return {"exit_code": exit_code, "interval": seconds, "files": files}


def flexibility(finish_by: str | float | datetime | timedelta | None, optimize: str | None) -> dict[str, Any]:
    goal, now = None if optimize is None else parse_goal(str(optimize)), time.time()
    if finish_by is None:
        if goal:
            raise lacking_deadline()
        return {}
    try:
        deadline = parse_deadline(
            str(finish_by.total_seconds() if isinstance(finish_by, timedelta) else finish_by), now
        )
    except InputError as error:
        raise InputError(f"finish_by: {error.cause}", fix=error.fix) from None
    if late := lateness(deadline, now):
        raise late
    return {"finish_by": deadline, "optimize": goal}


def _setting(key: str, value: Any, word: Callable[[Word], Any]) -> Any:
    if key in ("inputs", "outputs"):
        return list(map(word, [value] if isinstance(value, str | os.PathLike) else value))
    if key in ("stdout", "stderr", "container", "output_destination", "setup"):
        return word(value)
    if key == "upstream":
        return [
            {"bundle": each._bundle.number, "each": each._each, "numbered": each._numbered}
            | {"names": list(map(word, each._names)), "into": word(each._into)}
            for each in value
        ]
    if key == "remaps":
        return [[word(name), word(target)] for name, target in value.items()]
    if key == "sites":
        return [value] if isinstance(value, str) else list(value)
    if key == "gpus" and isinstance(value, float) and not 0 < value < 1:
        if not value.is_integer():
            raise InputError(f"gpus is a whole number, or a share of one between 0 and 1, not {value}")
        return int(value)
    if key == "checkpointing":
        return {**value, "files": None if value["files"] is None else _setting("outputs", value["files"], word)}
    if key in ("env", "secrets"):
        if wrong := [name for name in value if not re.fullmatch(r"[^=\0]*\w[^=\0]*", name)]:
            raise InputError(f"{wrong[0]!r} cannot name an environment variable")
        return {name: word(text) if key == "env" else {"value": str(text)} for name, text in value.items()}
    try:
        if key in ("memory", "disk"):
            return parse_size(str(value))
        if key == "retry_memory":
            return [parse_size(str(size)) for size in ([value] if isinstance(value, str | int) else value)]
        return parse_duration(str(value)) if key in ("expected_runtime", "max_runtime") else value
    except ValueError as error:
        raise InputError(f"{key}: {error}") from None
