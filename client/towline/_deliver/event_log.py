"""The file that `log` names. Its entries have the numbers and the layout of HTCondor's job event log."""

import os
import socket
import time
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from towline._deliver.log_appends import append_once
from towline_core.description import BundleDescription
from towline_wire.text import one_line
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


def log_submission(description: BundleDescription, bundle: int, first: int = 0) -> None:
    heading, now = f"Job submitted from host: {socket.gethostname()}", time.time()
    for part in description.parts:
        if part.template.get("log"):
            tasks = enumerate(
                part.fill({key: part.template.get(key) for key in ("initialdir", "log")}), first + part.first
            )
            _append(
                (
                    os.path.join(description.folder, task["initialdir"] or "", task["log"]),
                    _entry(0, bundle, index, now, heading),
                )
                for index, task in tasks
                if task["log"]
            )


def log_events(bundle: int, entries: Iterable[dict[str, Any]], note: Path) -> None:
    by_path: dict[str, dict[int, str]] = defaultdict(dict)
    for entry in entries:
        if log := entry["destination"].get("log"):
            by_path[os.path.join(entry["destination"]["folder"], log)][entry["id"]] = _event(bundle, entry)
    if by_path:
        append_once(note, by_path)


def _event(bundle: int, event: dict[str, Any]) -> str:
    code, heading = _HEADINGS[event["cause"]]
    reason = one_line(" ".join((event["reason"] or "").split())).strip()
    if code == 1:
        lines = [f"SlotName: {one_line(str(event['site']))}, attempt {event['attempt']}"]
    elif code == 4:
        lines = ["(0) CPU times", *_usage(event, "Run"), f"Reason: {reason}"]
    elif code == 5:
        lines = [*_ending(event), *_usage(event, "Run", "Total"), *filter(None, [_measures(event), reason])]
    else:
        lines = [reason, *([f"Code {event['hold_code']} Subcode {event['hold_subcode'] or 0}"] if code == 12 else [])]
    return _entry(
        code, bundle, event["index"], event["time"], heading.format(host=one_line(str(event["host"]))), *lines
    )


def _ending(event: dict[str, Any]) -> list[str]:
    if event["signal"]:
        return [f"(0) Abnormal termination (signal {event['signal']})", "(0) No core file"]
    return [f"(1) Normal termination (return value {1 if event['exit_code'] is None else event['exit_code']})"]


def _usage(event: dict[str, Any], *spans: str) -> list[str]:
    """HTCondor's readers insist on these lines. We know the attempt's CPU time, and count no bytes."""
    days, seconds = divmod(round(event["cpu_time"] or 0), 86400)
    used = {"Remote": f"{days} {time.strftime('%H:%M:%S', time.gmtime(seconds))}", "Local": "0 00:00:00"}
    times = [f"\tUsr {cpu}, Sys 0 00:00:00  -  {span} {side} Usage" for span in spans for side, cpu in used.items()]
    return times + [f"0  -  {span} Bytes {way} By Job" for span in spans for way in ("Sent", "Received")]


def _measures(event: dict[str, Any]) -> str:
    memory = f", with {format_size(event['peak_memory'])} of memory at most" if event["peak_memory"] else ""
    return f"Ran for {format_duration(event['runtime'] or 0)}{memory}"


def _entry(code: int, bundle: int, index: int, when: float, *lines: str) -> str:
    stamp = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(when))
    # Readers end an event at a line of three dots, and some of them strip it first.
    inert = ("(...)" + line[3:] if line.startswith("...") else line for line in lines)
    return f"{code:03} ({bundle:03}.{index:03}.000) {stamp} " + "\n\t".join(inert) + "\n...\n"


def _append(entries: Iterable[tuple[str, str]]) -> None:
    by_path = defaultdict(list)
    for path, text in entries:
        by_path[path].append(text)
    for path, texts in by_path.items():
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "a", encoding="utf-8", errors="replace") as file:
            file.write("".join(texts))
