"""Show why tasks wait or failed."""

import io
from collections.abc import Callable
from dataclasses import asdict
from textwrap import indent
from typing import Any, BinaryIO, Literal, cast

import typer

from towline._bundle import Bundle
from towline._status import Status
from towline.cli.output import note, report, summary
from towline_core.errors import TowlineError
from towline_core.wording import counted
from towline_wire.text import one_entry

TROUBLES = ("failed", "held", "cancelled")

_STATES = {"storage": "running", "cut_off": "running", "releasing": "held", "after": "waiting"}
_TAIL_BYTES = 4096
_TAIL_LINES = 20


class _Tail(io.RawIOBase):
    data = b""

    def write(self, block: Any) -> int:
        self.data = (self.data + block)[-_TAIL_BYTES:]
        return len(block)


def last_words(bundle: Bundle, task: int, stream: Literal["stdout", "stderr"]) -> str:
    tail = _Tail()
    try:
        bundle.copy_stream(task, stream, cast(BinaryIO, tail))
    except TowlineError as error:
        return f"({error.cause}. {error.fix})"
    return "\n".join(tail.data.decode(errors="replace").rstrip().split("\n")[-_TAIL_LINES:])


def show_reasons(bundle: Bundle, reasons: list[dict[str, Any]], write: Callable[[str], None]) -> None:
    """It ends with the error output of the first task that failed."""
    fixes = [reason["fix"] for reason in reasons]
    for position, reason in enumerate(reasons):
        write(_heading(bundle, reason) + one_entry(reason["message"]))
        fix = None if reason["fix"] in fixes[position + 1 :] else reason["fix"]
        for line in filter(None, (*reason["details"], fix)):
            write(indent(line, "  "))
    if failed := [reason["task"] for reason in reasons if reason["kind"] == "failed" and reason["task"] is not None]:
        _show_output(bundle, min(failed), write)


def _heading(bundle: Bundle, reason: dict[str, Any]) -> str:
    kind, count, node = reason["kind"], reason["count"], reason.get("node")
    if kind == "dag":
        return "The DAG: "
    if kind == "note":
        return "Note: "
    state = kind if kind in TROUBLES else _STATES.get(kind, "queued")
    which = "" if count == 1 else "largest: " if reason["key"] else "first: "
    task = f"{bundle.number}.{reason['task']}" if reason["task"] is not None and kind in TROUBLES else None
    example = ", ".join(filter(None, [node and one_entry(node), task]))
    noun = "node" if node and kind == "failed" else "task"
    return f"{counted(count, noun)} {state}{f' ({which}{example})' if example else ''}: "


def conclude(bundle: Bundle, status: Status, reasons: list[dict[str, Any]], as_json: bool) -> None:
    """End a command that waited for a bundle."""
    report(as_json, asdict(status), summary(status))
    if not status.ok:
        show_reasons(bundle, reasons, note)
        raise typer.Exit(1)
    _show_advice(bundle)


def _show_advice(bundle: Bundle) -> None:
    if advice := bundle._api.get(f"bundles/{bundle.number}/advice"):
        said = "; they ".join(each["message"] for each in advice)
        note(f"Its tasks {said}. Smaller requests let more run at once:")
        note("\n".join(f"  {each['line']}" for each in advice))


def _show_output(bundle: Bundle, task: int, write: Callable[[str], None]) -> None:
    if words := last_words(bundle, task, "stderr"):
        write(f"Error output of task {bundle.number}.{task}:\n{indent(words, '  ')}")
    elif words := last_words(bundle, task, "stdout"):
        write(f"Output of task {bundle.number}.{task}:\n{indent(words, '  ')}")
