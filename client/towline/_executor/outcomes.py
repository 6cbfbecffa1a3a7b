"""Turn what a worker sent into values and exceptions. This is where the client unpickles."""

import contextlib
import io
import linecache
import pickle
import re
from typing import Any, NamedTuple

from towline._executor.worker.frames import END, RAISED, RETURNED, read_frames
from towline._feed import Ending
from towline_core.errors import WorkerError
from towline_wire.archive import read_entries
from towline_wire.text import visible

_FRAME_WITHOUT_SOURCE = re.compile(r'^  File "(.+)", line (\d{1,9}), in .+\n(?!    )', re.MULTILINE)
_MISMATCH = re.compile(r"^towline: (the calls come from .+)$", re.MULTILINE)
_LAST_LINES = 15


class RemoteTraceback(Exception):
    """The cause of an exception that a call raised. Its text is the traceback on the node."""


class Outcome(NamedTuple):
    has_raised: bool
    seconds: float
    data: memoryview


class Results(NamedTuple):
    outcomes: list[Outcome]
    is_whole: bool  # the worker outlived them


def results_in_archive(archive: bytes) -> Results:
    entry = next(read_entries(io.BytesIO(archive)), None)
    return results_in(b"".join(entry.content) if entry else b"")


def results_in(data: bytes) -> Results:
    frames = list(read_frames(data))
    found = [Outcome(kind == RAISED, seconds, data) for kind, seconds, data in frames if kind in (RETURNED, RAISED)]
    return Results(found, bool(found) and frames[-1][0] == END)


def load(outcome: Outcome) -> tuple[Any, BaseException | None]:
    """The value, or the exception."""
    try:
        loaded = pickle.loads(outcome.data)
        return (None, _rebuilt(loaded)) if outcome.has_raised else (loaded, None)
    except (Exception, SystemExit) as error:
        error.add_note("The call has ended, but what it gave cannot be unpickled here.")
        return None, error


def worker_error(bundle: int, ending: Ending, stderr: str, *, had_begun: bool) -> WorkerError:
    where = f"task {bundle}.{ending.index}" + (f" on {ending.host}" if ending.host else "")
    if not had_begun and (mismatch := _MISMATCH.search(stderr)):
        fix = "Pickles need the same minor version at both ends. Name such a Python with python=, setup= or container=."
        return WorkerError(visible(f"Python mismatch in {where}: {mismatch[1]}"), fix=fix)
    reason = ending.reason or f"exit code {ending.exit_code}"
    cause = f"the worker {'died during this call' if had_begun else 'did not take this call'} ({where}): {reason}"
    lines = [cause, *(f"  {line}" for line in stderr.splitlines()[-_LAST_LINES:] if line.strip())]
    advice = None if had_begun else "Check the executor's python=, setup= and container=."
    if "request_memory" in reason:
        advice = "Give the executor more memory=."
    return WorkerError("\n".join(map(visible, lines)), fix=advice)


def _rebuilt(pieces: dict[str, Any]) -> BaseException:
    error: BaseException
    if isinstance(whole := _loaded(pieces["whole"], None), BaseException):
        error = whole
    else:
        kind = _class_of(pieces["classes"])
        args = tuple(_loaded(*each) for each in pieces["args"])
        try:
            error = kind.__new__(kind, *args)
        except Exception:
            error = type(kind.__name__, (Exception,), {"__module__": kind.__module__})()
        error.args = args
        vars(error).update((name, _loaded(*each)) for name, each in pieces["state"].items())
    error.__cause__ = RemoteTraceback("\n" + _FRAME_WITHOUT_SOURCE.sub(_with_source, pieces["traceback"]).rstrip())
    return error


def _class_of(lineage: list[tuple[str, str, bytes | None]]) -> type[BaseException]:
    """If only the node has the class, one of its name, below the nearest base that is here too."""
    classes = (_loaded(data, None) for _, _, data in lineage)
    found = ((depth, each) for depth, each in enumerate(classes) if isinstance(each, type))
    depth, kind = next(((depth, each) for depth, each in found if issubclass(each, BaseException)), (1, Exception))
    module, name, _ = lineage[0]
    return type(name.rpartition(".")[2], (kind,), {"__module__": module}) if depth else kind


def _loaded(data: bytes | None, otherwise: object) -> Any:
    with contextlib.suppress(Exception):
        return pickle.loads(data or b"")
    return otherwise


def _with_source(frame: re.Match[str]) -> str:
    """The node has no copy of a script or a notebook's cell."""
    is_known = frame[1] in linecache.cache or frame[1].endswith(".py")
    line = linecache.getline(frame[1], int(frame[2])).strip() if is_known else ""
    return frame[0] + (f"    {line}\n" if line else "")
