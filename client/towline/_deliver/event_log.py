"""The file that `log` names. Its entries have the numbers and the layout of HTCondor's job event log."""

import os
import socket
import time
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from towline_core.description import BundleDescription
from towline_wire.units import format_duration, format_size

_HEADINGS = {
    "started": (1, "Job executing on host: {host}"),
    "succeeded": (5, "Job terminated."),
    "failed": (5, "Job terminated."),
    "repeated": (4, "Job was evicted."),
    "interrupted": (4, "Job was evicted."),
    "cancelled": (9, "Job was aborted."),
    "held": (12, "Job was held."),
    "released": (13, "Job was released."),
    "retried": (13, "Job was released."),
}


def log_submission(description: BundleDescription, bundle: int) -> None:
    heading, now = f"Job submitted from host: {socket.gethostname()}", time.time()
    for part in description.parts:
        if part.template.get("log"):
            tasks = enumerate(part.fill({key: part.template.get(key) for key in ("initialdir", "log")}), part.first)
            _append(
                (
                    os.path.join(description.folder, task["initialdir"] or "", task["log"]),
                    _entry(0, bundle, index, now, heading),
                )
                for index, task in tasks
                if task["log"]
            )


def log_events(bundle: int, entries: Iterable[dict[str, Any]]) -> None:
    _append(
        (os.path.join(entry["destination"]["folder"], entry["destination"]["log"]), _event(bundle, entry))
        for entry in entries
        if entry["destination"].get("log")
    )


def _event(bundle: int, event: dict[str, Any]) -> str:
    code, heading = _HEADINGS[event["cause"]]
    lines = []
    if code == 5 and event["signal"]:
        lines += [f"(0) Abnormal termination (signal {event['signal']})", "(0) No core file"]
    elif code == 5:
        lines += [f"(1) Normal termination (return value {1 if event['exit_code'] is None else event['exit_code']})"]
    if event["reason"] and not (code == 5 and event["reason"].startswith(("exit code", "killed by"))):
        lines += [event["reason"].replace("\n", " ")]
    if event["cause"] == "started":
        lines += [f"Attempt {event['attempt']}, at site {event['site']}"]
    elif event["runtime"] is not None:
        cpu = f", {format_duration(event['cpu_time'])} of CPU" if event["cpu_time"] is not None else ""
        memory = f", {format_size(event['peak_memory'])} of memory at most" if event["peak_memory"] else ""
        lines += [f"Ran for {format_duration(event['runtime'])}{cpu}{memory}"]
    return _entry(code, bundle, event["index"], event["time"], heading.format(**event), *lines)


def _entry(code: int, bundle: int, index: int, when: float, *lines: str) -> str:
    stamp = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(when))
    return f"{code:03} ({bundle:03}.{index:03}.000) {stamp} " + "\n\t".join(lines) + "\n...\n"


def _append(entries: Iterable[tuple[str, str]]) -> None:
    by_path = defaultdict(list)
    for path, text in entries:
        by_path[path].append(text)
    for path, texts in by_path.items():
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "a", encoding="utf-8", errors="replace") as file:
            file.write("".join(texts))
