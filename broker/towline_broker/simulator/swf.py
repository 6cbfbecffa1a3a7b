"""Read a trace in the Standard Workload Format, version 2.2: a job to a line, in 18 fields, with -1 for unknown."""

import gzip
import io
import math
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

from towline_broker.simulator.scenario import DAY, Behaviour, ForecastError, Grid, Job, Scenario, Site, Trace
from towline_core.errors import InputError, Position
from towline_core.site import Shape, SiteSpec
from towline_core.wording import counted

_FIELDS = 18
_NUMBER, _SUBMITTED, _RUNTIME, _ALLOCATED, _REQUESTED, _STATUS, _USER = 0, 1, 3, 4, 7, 10, 11
# A job that was swapped out has a line for each stretch that it ran, and should have one for the whole.
_STRETCHES = (2, 3, 4)
_HEADER = re.compile(r";\s*(\w+)\s*:\s*(\S+)")
_GZIP = b"\x1f\x8b"
_LONGEST_LINE, _MOST_SECONDS, _MOST_PROCESSORS = 10_000, 1e10, 1_000_000
_WATTS_PER_CPU = 10.0
_FORMAT = f"Each line of a trace has {_FIELDS} numbers, with -1 for those not known. Comments start with a semicolon."


class Log(NamedTuple):
    jobs: tuple[Job, ...]  # by submission, in seconds from a local midnight
    processors: int  # of the machine
    notes: tuple[str, ...]


def is_trace(path: Path) -> bool:
    """By its name, or by a first line that no TOML file could have."""
    if ".swf" in (suffix.lower() for suffix in path.suffixes[-2:]):
        return True
    with suppress(InputError):
        for _, line in _lines(path) if path.is_file() and path.suffix != ".toml" else ():
            return line.startswith(";") or bool(re.fullmatch(r"[-.\d]+(\s+[-.\d]+)+", line))
    return False


def scenario_around(path: Path) -> Scenario:
    """A trace tells nothing of power or deadlines, so these are assumed."""
    log = read_trace(path)
    walltime = max(30 * DAY, 4 * max(job.runtime for job in log.jobs))
    shape = Shape(log.processors, walltime, watts=_WATTS_PER_CPU * log.processors)
    really = Behaviour(carbon=Grid(300.0, daily=0.2, drift=0.15), forecast_error=ForecastError(carbon=0.1))
    assumed = (
        f"Assumed: one machine of {counted(log.processors, 'CPU')} at {_WATTS_PER_CPU:g} W each, on a varying grid of "
        "300 g/kWh; half of the jobs may end 8 to 24 hours late. A scenario file with a [trace] can say otherwise."
    )
    site = Site(SiteSpec("machine", "slurm", (shape,), max_allocations=1), really)
    return Scenario(path.name, (site,), trace=Trace(log.jobs, flexible=0.5), notes=(*log.notes, assumed))


def read_trace(path: Path) -> Log:
    """Jobs that failed, or were cancelled while running, are kept: they held processors as any other did."""
    header: dict[str, str] = {}
    whole: list[tuple[float, Job]] = []
    stretched: dict[float, Job] = {}
    for place, line in _lines(path):
        if line.startswith(";"):
            if found := _HEADER.match(line):
                header.setdefault(found[1].lower(), found[2])
            continue
        fields = _numbers(line, place)
        number, job = fields[_NUMBER], _job(fields)
        if fields[_STATUS] not in _STRETCHES:
            whole.append((number, job))
        elif (first := stretched.setdefault(number, job)) is not job:
            stretched[number] = first._replace(runtime=max(first.runtime, 0.0) + max(job.runtime, 0.0))
    for number, _ in whole:
        stretched.pop(number, None)
    jobs = [*(job for _, job in whole), *stretched.values()]
    flaws = Counter(flaw for job in jobs if (flaw := _flaw(job)))
    usable = sorted((job for job in jobs if not _flaw(job)), key=lambda job: job.at)
    if not usable:
        raise InputError("this trace has no job that ran", fix=_FORMAT, place=Position(str(path)))
    shift = (_time_of_day(header) + usable[0].at) % DAY - usable[0].at
    stated = next((int(text) for key in ("maxprocs", "maxnodes") if (text := header.get(key, "")).isdecimal()), 0)
    return Log(
        tuple(job._replace(at=job.at + shift) for job in usable),
        max(min(stated, _MOST_PROCESSORS), *(job.processors for job in usable)),
        tuple(f"Left out: {counted(count, 'job')} {flaw}." for flaw, count in flaws.items()),
    )


def _lines(path: Path) -> Iterator[tuple[Position, str]]:
    try:
        with path.open("rb") as file:
            raw = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP) else file
            # Only comments can hold anything but ASCII, and old logs have names in Latin-1 there.
            text = io.TextIOWrapper(raw, encoding="utf-8-sig", errors="replace")
            for number, line in enumerate(iter(lambda: text.readline(_LONGEST_LINE), ""), 1):
                if line.strip():
                    yield Position(str(path), number), line.strip()
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read {path}: {cause}", fix="Check the path, and that the file is whole.") from None


def _numbers(line: str, place: Position) -> list[float]:
    if "\0" in line:
        raise InputError("this is not plain text", fix="Save the trace as ASCII or UTF-8.", place=place)
    words = line.partition(";")[0].split()
    if len(words) != _FIELDS:
        raise InputError(f"this line has {counted(len(words), 'field')}", fix=_FORMAT, place=place)
    numbers = []
    for field, word in enumerate(words):
        value = math.nan
        with suppress(ValueError):
            value = float(word)
        most = {_ALLOCATED: _MOST_PROCESSORS, _REQUESTED: _MOST_PROCESSORS}.get(field, _MOST_SECONDS)
        if not math.isfinite(value) or (field in (_SUBMITTED, _RUNTIME, _ALLOCATED, _REQUESTED) and value > most):
            raise InputError(f"field {field + 1} cannot be {word[:40]!r}", fix=_FORMAT, place=place)
        numbers.append(value)
    return numbers


def _job(fields: list[float]) -> Job:
    processors = fields[_ALLOCATED] if fields[_ALLOCATED] > 0 else fields[_REQUESTED]
    is_withdrawn = fields[_STATUS] == 5 and fields[_RUNTIME] <= 0
    runtime = -1.0 if is_withdrawn else fields[_RUNTIME]
    return Job(fields[_SUBMITTED], runtime, math.ceil(processors), f"user{max(fields[_USER], 0):.0f}")


def _flaw(job: Job) -> str | None:
    if job.runtime < 0:
        return "that never ran, or whose run time is unknown"
    return "whose submit time or processors are unknown" if job.at < 0 or job.processors < 1 else None


def _time_of_day(header: dict[str, str]) -> float:
    """Of the trace's start, where the machine stood, so that jobs meet the sun when they really did."""
    with suppress(KeyError, ValueError, OSError, OverflowError):
        start = float(header["unixstarttime"])
        with suppress(KeyError, ValueError, OSError):
            local = datetime.fromtimestamp(start, ZoneInfo(header["timezonestring"]))
            return 3600.0 * local.hour + 60 * local.minute + local.second
        return (int(start) + int(header.get("timezone", 0))) % DAY
    return 0.0
