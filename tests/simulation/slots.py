"""Stand-ins for a pilot's slots, and for the processes of the tasks that they run."""

import base64
import hashlib
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from towline_pilot.slot import STOP
from towline_pilot.supervision import RECALL


@dataclass(eq=False)
class Run:
    """What really happened, once, on one node. Its number is in all that it writes."""

    number: int
    pilot: Any
    task: Any  # the pilot's own record of the grant
    is_over: bool = False
    exit_code: int | None = None  # if it ended by itself
    is_spoiled: bool = False  # a batch system's signal cut it short, and yet it exited with 0
    lost_its_slot: bool = False
    files: bytes | None = None
    step: int = 0  # how far it has come, if it keeps checkpoints
    saved: list = field(default_factory=list)  # each a step and its payload

    def __str__(self):
        return "run {} of {}.{}#{}".format(self.number, *self.task.grant)

    def step_of(self, payload):
        return next((step for step, own in self.saved if own == payload), None)

    @property
    def place(self):
        return self.task.command.get("gang", {"place": 0})["place"]


class Slot:
    """It is its own channel."""

    pid = 0

    def __init__(self, pilot):
        self.channel = self
        self.on_readable = None
        self.run = None
        self._pilot, self._world, self._chance = pilot, pilot.world, pilot.timeline.chance
        self._reports = deque()
        self._began = 0.0
        self._line = deque()
        self._latest = None
        self._is_dead = False

    def is_like(self, task):
        is_plain = "gang" not in task.command and task.command["plan"]["steps"] == 1
        return is_plain and (task.grant[0], task.resources) == (self._latest.grant[0], self._latest.resources)

    def send(self, message):
        run = self.run
        if self._is_dead:
            return
        if isinstance(message, list):
            self._pilot.timeline.count("tasks lined up", self._pilot.name)
            self._line.extend(message)
            self._move_up()
        elif message == RECALL:
            self._give_up_line()
        elif message != STOP:
            self._start(*message)
        elif run:
            self._end_after(self._chance.choice((0.01, 0.01, 0.3, 2.0)), {"outcome": "stopped"})

    def receive(self):
        if report := self._reports.popleft():
            return report
        raise EOFError

    def close(self):
        pass

    def kill(self):
        self.run.lost_its_slot = self._is_dead = True
        self.abandon()
        self._report(None)

    def spoil(self):
        self.run.is_spoiled = True
        self._end({"outcome": "exited", "exit_code": 0})

    def abandon(self):
        run, self.run = self.run, None
        run.is_over = True
        if "gang" in run.task.command and (run.exit_code is None or run.is_spoiled):
            for peer in self._world.slots_of(run.task.grant):
                peer._end_after(self._chance.uniform(0.1, 3.0), {"outcome": "evicted"})

    def _move_up(self):
        if self._line and not self.run:
            self._start(*self._line.popleft())

    def _give_up_line(self):
        if self._line:
            self._pilot.timeline.count("a line is given up", self._pilot.name)
            self._report({"unstarted": len(self._line)})
            self._line.clear()

    def _start(self, task, staged):
        self._latest = task
        step = min((int(state.split()[1]) for state in staged.checkpoint), default=0)
        self.run, self._began = self._world.oracle.note_start(self._pilot, task, step), self._pilot.monotonic()
        self._after(0.4, self._give_up_line)
        plan = task.command["plan"]
        members = self._world.slots_of(task.grant) if "gang" in task.command else [self]
        # The members of a gang wait for each other.
        if len(members) == len(task.command.get("gang", {"hosts": [self]})["hosts"]):
            is_slow = plan["straggles"] and self._pilot.timeline.happens(0.7 if task.attempt > 1 else 0.35)
            seconds = self._chance.uniform(*((0.5, 4.0) if is_slow else plan["seconds"]))
            for slot in members:
                slot._after(seconds, slot._finish_step)

    def _finish_step(self):
        run, plan, timeline = self.run, self.run.task.command["plan"], self._pilot.timeline
        run.step += 1
        if plan["kills"]:
            timeline.count("a task kills its pilot", self._pilot.name, str(run))
            return self._pilot.die(guarded=plan["kills"] == "pilot")
        if run.step >= plan["steps"]:
            return self._end({"outcome": "exited", "exit_code": int(not run.place and timeline.happens(plan["fails"]))})
        state = b"step %d of " % run.step + _maker(run, plan["state"])
        path = str(self._world.folder / f"{run.number}.state{run.step}")
        payload = _inline(state) if plan["state"] == "inline" else _spill(state, path)
        run.saved.append((run.step, payload))
        timeline.note(self._pilot.name, f"saves step {run.step} of {run}")
        self._report({"checkpoint": dict(payload), "path": path})
        if "gang" in run.task.command:
            return self._end({"outcome": "checkpointed", "exit_code": 85})
        return self._after(self._chance.uniform(*plan["seconds"]), self._finish_step)

    def _after(self, seconds, call):
        run = self.run
        self._pilot.after(seconds, lambda: self.run is run and call())

    def _end_after(self, seconds, result):
        self._after(seconds, lambda: self._end(result))

    def _end(self, result):
        run, now, spilled = self.run, self._pilot.monotonic(), []
        run.exit_code = result.get("exit_code")
        self._pilot.timeline.note(self._pilot.name, f"ends {run}: {' '.join(map(str, result.values()))}")
        result |= {"runtime": round(now - self._began, 5), "stdout": _inline(b"%d" % run.number)}
        if result["outcome"] == "exited" and (outputs := run.task.command["plan"]["outputs"]):
            run.files, path = b"files of " + _maker(run, outputs), str(self._world.folder / f"{run.number}.files")
            payload = result["files"] = _spill(run.files, path)
            spilled.append((payload["digest"], payload["size"], path))
        self.abandon()
        self._report({"result": result, "spilled": spilled, "stderr_tail": b"", "ended_at": now})
        self._move_up()

    def _report(self, report):
        self._reports.append(report)
        self._pilot.happen(self.on_readable)


def _inline(content):
    return {"data": base64.b64encode(content).decode(), "size": len(content)}


def _spill(content, path):
    Path(path).write_bytes(content)
    return {"digest": hashlib.sha256(content).hexdigest(), "size": len(content)}


def _maker(run, kind):
    """Content that is alike for all is one blob, which several tasks then cite and let go of."""
    return b"any run" if kind == "alike" else b"run %d" % run.number
