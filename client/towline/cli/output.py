"""What commands print. Results go to standard output; progress, warnings and errors go to standard error."""

import codecs
import io
import json
import os
import shlex
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from towline._dag.status import counts_shown
from towline._status import Status
from towline_core.wording import counted
from towline_wire.text import one_line, visible
from towline_wire.units import format_duration

INTERRUPTED = 130  # the exit status after Ctrl-C, as from a shell

ON_VARIABLE = "TOWLINE_ON"


def harmless(text: str) -> str:
    """Newlines stay, so put a name from someone else through `one_line` first."""
    encoding = sys.stdout.encoding or "utf-8"  # on Windows, that of a pipe lacks most characters
    return visible(text).encode(encoding, "backslashreplace").decode(encoding)


def _aimed(text: str) -> str:
    """The commands that we suggest must reach the same broker, since another has other bundles of those numbers."""
    on = os.environ.get(ON_VARIABLE)
    return text.replace("`towline ", f"`towline --on {shlex.quote(on)} ") if on else text


def say(text: str) -> None:
    print(harmless(_aimed(text)), flush=True)


def note(text: str) -> None:
    print(harmless(_aimed(text)), file=sys.stderr, flush=True)


def complain(kind: str, message: str) -> None:
    note(f"{kind}: {message}")


def print_json(document: Any) -> None:
    print(json.dumps(document), flush=True)


def print_json_list(entries: Iterable[Any], *, before: str = "", after: str = "") -> None:
    """Without holding the whole list in memory."""
    sys.stdout.write(before + "[")
    for position, entry in enumerate(entries):
        sys.stdout.write(("," if position else "") + "\n" + json.dumps(entry))
    print("\n]" + after, flush=True)


class JsonString(io.RawIOBase):
    """Prints the bytes that are written to it as one JSON string, however many they are."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        sys.stdout.write('"')

    def write(self, block: Any) -> int:
        sys.stdout.write(json.dumps(self._decoder.decode(block))[1:-1])
        return len(block)

    def __exit__(self, *error: object) -> None:
        sys.stdout.write(json.dumps(self._decoder.decode(b"", final=True))[1:])


def report(as_json: bool, document: Any, text: str) -> None:
    if as_json:
        print_json(document)
    else:
        say(text)


def report_token(as_json: bool, document: Any, text: str) -> None:
    """The token stands alone on standard output, so that it can be piped to a file or to `towline login`."""
    if not as_json:
        note(f"{text} It is shown only this once:")
    report(as_json, document, document["token"])


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], *, if_empty: str = "") -> None:
    """Plain columns, one line to a row, so that grep and awk work on it."""
    cells = [list(map(_cell, row)) for row in rows]
    if not cells:
        say(if_empty)
        return
    widths = [max(map(len, column)) for column in zip(header, *cells, strict=True)]
    for row in (header, *cells):
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def _cell(value: object) -> str:
    return "-" if value is None else harmless(one_line(str(value).replace("\r\n", "\n").partition("\n")[0]))


def states_text(states: Mapping[str, int]) -> str:
    order = ("done", "failed", "cancelled", "held", "active", "running", "queued", "waiting")
    return ", ".join(f"{states[state]:,} {state}" for state in order if state in states)


def size_of(status: Status) -> int:
    """In nodes for a DAG, and else in tasks."""
    return sum(counts_shown(status)[1].values())


def size_text(status: Status) -> str:
    return counted(size_of(status), counts_shown(status)[0])


def tally(status: Status) -> str:
    return states_text(counts_shown(status)[1])


def time_left(finish: float) -> str:
    """No finer than an estimate deserves."""
    left = max(1.0, finish - time.time())
    step = next((step for step in (3600, 600, 60, 5) if left >= 3 * step), 1)
    return f"about {format_duration(step * round(left / step))}"


def summary(status: Status) -> str:
    name = f" ({one_line(status.name)})" if status.name else ""
    paused = " (paused)" if status.paused else ""
    noun, counts = counts_shown(status)
    tasks = (
        f". Tasks: {states_text(status.states)}" if noun == "node" and status.states and status.states != counts else ""
    )
    return f"Bundle {status.bundle}{name}, {size_text(status)}: {tally(status)}{tasks}{paused}"
