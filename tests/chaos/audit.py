"""What must be true at the end. Each function gives the ways in which it is not."""

import os
import re

from chaos.work import FAILING_STATUS, SAVING

_ENTRY = re.compile(r"(\d{3}) \(001\.(\d+)\.000\) [-\d]{10} [:\d]{8} [^\n]+\n(?:\t[^\n]*\n)*")
# Submitted; any number of times evicted, or held and released; then executing and terminated.
_HISTORY = re.compile("000( 001 004|( 001)? 012 013)* 001 005")


def wrong_endings(work, witness, tasks):
    """Each task has ended as it was meant to, in the attempt and on the node of its last grant."""
    if [task["index"] for task in tasks] != list(range(work.count)):
        yield f"the broker lists {len(tasks)} tasks of {work.count}"
    for task in tasks:
        index = task["index"]
        due = ("failed", FAILING_STATUS) if work.kind(index) == "failing" else ("done", 0)
        mark = witness.rightful_mark(index)
        if (task["state"], task["exit_code"]) != due:
            yield f"task {index} is {task['state']}: {task['reason']}"
        elif mark and mark.split()[1:3] != [str(task["attempts"]), task["host"]]:
            yield f"task {index} is recorded as attempt {task['attempts']} on {task['host']}, but ran as `{mark}`"


def wrong_files(work, witness, index):
    """Each is whole, and is that of the one result that may count."""
    mark = witness.rightful_mark(index)
    if mark is None:
        yield f"no pilot has reported a result for the last grant of task {index}"
        return
    for name, content in work.outputs(index, mark).items():
        path = work.folder / name
        if not path.is_file():
            yield f"{name} is missing"
        elif (found := path.read_bytes()) != content:
            yield f"{name} has {len(found)} bytes that begin {found[:30]}, not {len(content)} marked `{mark}`"


def lost_checkpoints(work):
    """A task that finds its state torn fails. Here we look for one that was given an older state than before."""
    for index in SAVING:
        if (steps := work.resumptions(index)) != sorted(steps):
            yield f"the attempts of task {index} began at steps {steps}"


def stray_files(work):
    due = {f"{index}.{kind}" for index in range(work.count) for kind in ("out", "err", "result")}
    for name in sorted(set(os.listdir(work.folder)) - due - work.own_files):
        yield f"{name} is no task's output"


def wrong_history(work):
    """The event log tells of each task in order, with one ending and nothing twice."""
    *entries, rest = (work.folder / "job.log").read_text().split("...\n")
    codes = [[] for _ in range(work.count)]
    for entry in filter(None, (*entries, rest)):
        if match := _ENTRY.fullmatch(entry):
            codes[int(match[2])].append(match[1])
        else:
            yield f"the event log has a torn entry: {entry!r}"
    for index, told in enumerate(map(" ".join, codes)):
        if not _HISTORY.fullmatch(told):
            yield f"the event log tells of task {index}: {told}"


def tracebacks(logs):
    for log in logs:
        _, found, rest = log.read_text(errors="replace").partition("Traceback")
        if found:
            yield f"{log} holds this:\n{found}{rest[:10_000]}"
