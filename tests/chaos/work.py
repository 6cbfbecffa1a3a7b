"""The bundle: what each task does, and the tickets that pace it.

A task ends only once it has taken a ticket. So the work cannot run out before the last fault, however fast or slow
the machine is.
"""

import fcntl
import os
import shutil
import sys
import termios
from pathlib import Path

FAILING_STATUS = 3
# These go from checkpoint to checkpoint until `let_go`.
SAVING = (1, 2)

_INPUT_BYTES = 50_000
# Above 4 MB an upload takes a connection of its own.
_HUGE_COPIES = 100
_KINDS = {7: "failing", 10: "loud", 21: "folder", 3: "large", 28: "large", 41: "large"}


class Work:
    def __init__(self, folder, count, contested, random):
        self.folder, self._control = folder / "work", folder / "control"
        self.count = count
        self.contested = contested  # these stay at the back of the queue, then wait for `let_go` and take no ticket
        self.issued = 0
        self._input = random.randbytes(_INPUT_BYTES)
        self._write_files()
        self.own_files = {*os.listdir(self.folder), "job.log"}
        os.mkfifo(self._control / "tickets")
        self._tickets = os.open(self._control / "tickets", os.O_RDWR | os.O_NONBLOCK)

    def kind(self, index):
        if index in self.contested:
            return "contested"
        if index in SAVING:
            return "saving"
        return _KINDS.get(index % 50, "straggler" if index % 10 == 5 else "plain")

    def outputs(self, index, mark):
        """The content of each file that the execution with this mark returns."""
        kind, line = self.kind(index), f"{mark}\n".encode()
        body = line + self._input * _copies(index) + line if kind in ("loud", "large", "folder") else line
        streams = {f"{index}.err": line, f"{index}.out": body if kind == "loud" else line}
        if kind == "folder":
            return {**streams, f"{index}.result/large": body, f"{index}.result/small": line}
        return {**streams, f"{index}.result": body if kind == "large" else line}

    def issue(self, tickets):
        self.issued += os.write(self._tickets, b"\n" * tickets)

    @property
    def tickets_left(self):
        return int.from_bytes(fcntl.ioctl(self._tickets, termios.FIONREAD, bytes(4)), sys.byteorder)

    def let_go(self, index, node=None):
        """Let a contested or saving task end, everywhere or on one node. Gives the file that says so."""
        path = self._control / (f"go-{index}-{node}" if node else f"go-{index}")
        path.touch()
        return path

    def executions(self):
        """The mark of each start of a task, as the tasks themselves noted them."""
        return (self._control / "executions").read_text().splitlines()

    def resumptions(self, index):
        """The step from which each attempt of a saving task began, in their order."""
        first = {}
        for line in (self._control / "steps").read_text().splitlines():
            task, attempt, step = map(int, line.split())
            if task == index:
                first[attempt] = min(step, first.get(attempt, step))
        return [first[attempt] for attempt in sorted(first)]

    def _write_files(self):
        self.folder.mkdir()
        self._control.mkdir()
        shutil.copy(Path(__file__).with_name("task.sh"), self.folder)
        (self.folder / "input").write_bytes(self._input)
        first, last = SAVING
        parts = {"before": range(first), "saving": range(first, last + 1), "after": range(last + 1, self.count)}
        for name, indexes in parts.items():
            (self.folder / name).write_text("".join(map(self._row, indexes)))
        (self.folder / "job.sub").write_text(
            f"""executable = task.sh
            arguments = "$(Process) $(kind) $(copies) '{self._control}'"
            transfer_input_files = input
            transfer_output_files = $(Process).result
            output = $(Process).out
            error = $(Process).err
            log = job.log
            queue kind, copies, priority from before
            checkpoint_exit_code = 85
            transfer_checkpoint_files = state
            queue kind, copies, priority from saving
            checkpoint_exit_code =
            transfer_checkpoint_files =
            queue kind, copies, priority from after
            """
        )

    def _row(self, index):
        kind = self.kind(index)
        priority = {"saving": 1, "contested": -1}.get(kind, 0)
        return f"{kind} {_copies(index)} {priority}\n"


def _copies(index):
    return _HUGE_COPIES if index % 1000 == 103 else 1 + index % 7
