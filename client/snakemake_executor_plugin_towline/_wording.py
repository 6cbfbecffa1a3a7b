"""Why jobs fail or wait, in Snakemake's terms."""

import re
from collections.abc import Iterable, Iterator, Mapping
from textwrap import indent
from typing import Any

from snakemake_executor_plugin_towline._needs import RESOURCES
from towline._feed import Ending
from towline_core.wording import counted
from towline_wire.text import visible

_ROUTINE = ("starting", "busy", "failed", "cancelled")
_KEYS = re.compile("|".join(RESOURCES))
# The Snakemake on the node starts with its own settings, and ends with an account of the job that ours gives too.
_OPENING = re.compile(r"\A.*?^ +resources: [^\n]*", re.M | re.S)
_CLOSING = re.compile(r"^\[.*\]\nError in (?:rule|group) ", re.M)
_MOST_LINES = 40


def failure(bundle: int, ending: Ending, output: str) -> str:
    place = f" on {ending.host}" if ending.host else ""
    how = "was stopped" if ending.state == "held" else "was cancelled" if ending.state == "cancelled" else "failed"
    message = f"Towline's task {bundle}.{ending.index} {how}{place}: {_in_its_terms(ending.reason or ending.state)}"
    lines = _OPENING.sub("", _CLOSING.split(output)[0]).strip().splitlines()[-_MOST_LINES:]
    return visible("\n".join([message, *(indent(line, "        | ") for line in lines if line.strip())]))


class Waits:
    """Gives each reason once, for as long as it holds."""

    def __init__(self, bundle: int) -> None:
        self._bundle = bundle
        self._told: set[tuple[str, int | None]] = set()

    def news(self, reasons: Iterable[dict[str, Any]], jobs: Mapping[int, Any]) -> Iterator[str]:
        # Counts and times change while the reason stays the same.
        current = {
            (re.sub(r"\d+", "", reason["message"]), reason["task"] if reason["stuck"] else None): reason
            for reason in reasons
            if reason["kind"] not in _ROUTINE
        }
        yield from (self._words(reason, jobs) for key, reason in current.items() if key not in self._told)
        self._told = set(current)

    def _words(self, reason: dict[str, Any], jobs: Mapping[int, Any]) -> str:
        job = jobs.get(reason["task"])
        which = f" ({'such as ' if reason['count'] > 1 else ''}{job.name}, job {job.jobid})" if job else ""
        lines = [*reason["details"], reason["fix"]]
        if reason["stuck"] and job:
            lines.append(
                f"Snakemake waits until that changes. `towline cancel {self._bundle}.{reason['task']}` fails the job."
            )
        heading = f"Towline: {counted(reason['count'], 'job')}{which} {'cannot run' if reason['stuck'] else 'waiting'}"
        return visible(_in_its_terms("\n  ".join([f"{heading}: {reason['message']}", *filter(None, lines)])))


def _in_its_terms(text: str) -> str:
    return _KEYS.sub(lambda found: RESOURCES[found[0]], text)
