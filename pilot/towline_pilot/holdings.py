"""The grants that a pilot holds, and its side of the sync protocol. No I/O: the time comes in as a value."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import islice
from operator import attrgetter

from towline_wire import sync
from towline_wire.command import Command
from towline_wire.power import Watts
from towline_wire.resources import GPU_SLACK, Resources, whole_if_near
from towline_wire.sync import GrantId, Outcome, Result
from towline_wire.template import Filler, compile_template

# The broker grants about a second of work ahead. What waits much longer would be better off elsewhere.
SURPLUS_SECONDS = 3.0
_CHECKPOINTS_PER_SYNC = 32
_TEMPLATES_KEPT = 64
_RESULT_BYTES_PER_SYNC = 4 << 20
_NUMBERS_ONLY = frozenset(("grant", "outcome", "age", "runtime", "exit_code", "cpu_time", "peak_memory", "cpu_joules"))
_is_staged = attrgetter("staged")


class Task:
    """A granted task."""

    __slots__ = (
        "attempt",
        "command",
        "gpu_clock",
        "gpus",
        "grant",
        "owner",
        "resources",
        "since",
        "staged",
        "stopping",
    )

    def __init__(self, grant: GrantId, attempt: int, owner: int, resources: Resources, command: Command, now: float):
        self.grant = grant
        self.attempt = attempt
        self.owner = owner
        self.resources = resources
        self.command = command
        self.since = now  # when it was granted, then when it was staged, then when it started
        self.staged: bool | None = None  # None until staging begins
        self.gpus: list[str] = []
        self.gpu_clock = 0  # MHz, if its GPUs are to be held to one
        self.stopping: Outcome | None = None

    @property
    def gpu_share(self) -> float:
        """Of each of its devices."""
        return min(self.resources.gpus, 1)

    @property
    def gpu_variables(self) -> dict[str, str]:
        """For its environment. Nothing holds a task to a fraction of a GPU, so it is told how much to use."""
        if not self.gpus:
            return {}
        return {"CUDA_VISIBLE_DEVICES": ",".join(self.gpus), "TOWLINE_GPU_SHARE": f"{self.gpu_share:g}"}


class Holdings:
    def __init__(self, pilot_id: str, description: sync.PilotDescription, gpus: list[str]) -> None:
        self.waiting: dict[GrantId, Task] = {}
        self.lined_up: dict[GrantId, Task] = {}  # in a slot, which may start them at any moment
        self.running: dict[GrantId, Task] = {}
        self.uploading: dict[GrantId, Task] = {}
        self.checkpoints: dict[GrantId, sync.Payload] = {}  # that the broker can take, and has not acknowledged
        self.phase: sync.Phase = "working"
        self.resting: str | None = None  # why it takes no task for now
        self.measured: Watts | None = None  # for the next sync
        self.lease = 60.0
        self.site = ""
        self.number = 0  # of the last sync that was sent
        self.pilot_id = pilot_id
        self.description = description
        self._free = Resources(*description["resources"])
        self._free_gpus: dict[str, float] = dict.fromkeys(gpus, 1)  # how much of each
        self._ended: dict[GrantId, tuple[Result, float]] = {}
        self._unreported_starts: dict[GrantId, float] = {}
        self._templates: dict[int, Filler] = {}
        self._applied = 0
        self._epoch: str | None = None

    @property
    def has_results(self) -> bool:
        return bool(self._ended)

    @property
    def has_starts(self) -> bool:
        return bool(self._unreported_starts)

    @property
    def has_tasks(self) -> bool:
        return bool(self.waiting or self.running or self.uploading)

    @property
    def is_well_stocked(self) -> bool:
        """With tiny tasks, of which it has more left than it has run since its last sync."""
        return bool(self.lined_up) and len(self.waiting) > len(self._ended)

    @property
    def in_step(self) -> bool:
        """Whether the broker's last reply is known to have been applied."""
        return self._applied == self.number > 0

    @property
    def free(self) -> Resources:
        return self._free

    def holds(self, task: Task) -> bool:
        return task.grant in self.running or task.grant in self.uploading

    def upcoming(self) -> Iterator[Task]:
        """The waiting tasks that are near enough to their start to be staged."""
        return islice(self.waiting.values(), 2 * self.description["resources"][0])

    def start_next(self, now: float) -> Task | None:
        """Book the first staged task, if it fits. None overtakes it, or a wide task would never get its turn."""
        task = next(filter(_is_staged, self.upcoming()), None)
        if task and task.resources.gpus and task.resources.fit_in(self._free) and not self._devices_for(task):
            # What is free is spread over several devices. That need not hold up the tasks that want none.
            task = next((task for task in self.upcoming() if task.staged and not task.resources.gpus), None)
        if task is None or not task.resources.fit_in(self._free):
            return None
        self._free = self._free.less(task.resources)
        if task.resources.gpus:
            task.gpus = self._devices_for(task)
            self._add_gpu_room(task, -task.gpu_share)
        task.since = self._unreported_starts[task.grant] = now
        self.running[task.grant] = self.waiting.pop(task.grant)
        return task

    def line_up(self, task: Task) -> None:
        self.lined_up[task.grant] = self.waiting.pop(task.grant)

    def put_back(self, tasks: list[Task]) -> None:
        """From a line to the front of those that wait."""
        self.waiting = {task.grant: self.lined_up.pop(task.grant) for task in tasks} | self.waiting

    def hand_over(self, task: Task, successor: Task, now: float) -> None:
        """As `vacate`, but the next in its slot's line has taken its room."""
        self.uploading[task.grant] = self.running.pop(task.grant)
        self.running[successor.grant] = self.lined_up.pop(successor.grant)
        successor.since = self._unreported_starts[successor.grant] = now

    def vacate(self, task: Task) -> None:
        """The task's processes have ended; its outputs may still have to go up."""
        self._free = self._free.plus(task.resources)
        if task.gpus:
            self._add_gpu_room(task, task.gpu_share)
        self.uploading[task.grant] = self.running.pop(task.grant)

    def end(self, task: Task, result: Result, now: float) -> None:
        self.waiting.pop(task.grant, None)
        self.uploading.pop(task.grant, None)
        self._unreported_starts.pop(task.grant, None)
        if task.grant in self.checkpoints:
            result.setdefault("checkpoint", [self.checkpoints.pop(task.grant)])
        result["grant"] = task.grant
        self.keep(result, now)

    def keep(self, result: Result, ended_at: float) -> None:
        """Until the broker has acknowledged it."""
        self._ended[result["grant"]] = (result, ended_at)

    def unacknowledged(self) -> list[tuple[Result, float]]:
        """Each result, and when its task ended."""
        return list(self._ended.values())

    def surplus(self, now: float) -> list[Task]:
        """Tasks that have waited too long for anything but their own inputs."""
        overdue = [task for task in self.waiting.values() if now - task.since > SURPLUS_SECONDS]
        return [task for task in overdue if task.staged is not False]

    def next_request(self, now: float, time_left: float | None) -> sync.SyncRequest:
        ended = self._results_to_send(now)
        unsent = list(self._ended)[len(ended) :]
        request = _blank_request(self.pilot_id, self.number + 1)
        request.update({"applied": self._applied, "epoch": self._epoch, "time_left": time_left, "ended": ended})
        request["phase"] = "draining" if self.phase == "leaving" and unsent else self.phase
        request["resting"] = self.resting
        starts = self._unreported_starts
        if not self.in_step:
            held = [*self.waiting, *self.lined_up, *self.running, *self.uploading, *unsent]
            request["inventory"] = {"description": self.description, "grants": held}
            starts = {task.grant: task.since for task in (*self.running.values(), *self.uploading.values())}
        request["started"] = [(grant, now - since) for grant, since in starts.items()]
        if self.checkpoints:
            some = islice(self.checkpoints.items(), _CHECKPOINTS_PER_SYNC)
            request["checkpoints"] = [{"grant": grant, "archive": archive} for grant, archive in some]
        if self.measured:
            request["measured"], self.measured = self.measured, None
        while len(self._templates) > _TEMPLATES_KEPT:
            del self._templates[next(iter(self._templates))]
        request["templates"] = list(self._templates)
        self.number += 1
        return request

    def apply(self, request: sync.SyncRequest, reply: sync.SyncReply, now: float) -> list[Task]:
        """Take in a reply, and give the tasks that the broker wants stopped."""
        if reply.get("send_inventory"):
            return []
        self._applied = request["number"]
        self._epoch, self.lease, self.site = reply["epoch"], reply["lease"], reply["site"]
        for result in request["ended"]:
            del self._ended[result["grant"]]
        for grant, _ in request["started"]:
            self._unreported_starts.pop(grant, None)
        for saved in request.get("checkpoints", ()):
            self.checkpoints.pop(saved["grant"], None)
        for grants in reply["grants"]:
            self._accept(grants, now)
        ordered = [(bundle, index, count) for bundle, index, count in reply["stop"]]
        stages = (self.waiting, self.lined_up, self.running, self.uploading)
        return [stage[grant] for grant in ordered for stage in stages if grant in stage]

    def _devices_for(self, task: Task) -> list[str]:
        """The fullest that have room, so that others stay whole. Empty if there are too few."""
        free, count = self._free_gpus, math.ceil(task.resources.gpus)
        fitting = sorted((gpu for gpu in free if task.gpu_share <= free[gpu] + GPU_SLACK), key=free.__getitem__)
        return fitting[:count] if len(fitting) >= count else []

    def _add_gpu_room(self, task: Task, share: float) -> None:
        for gpu in task.gpus:
            self._free_gpus[gpu] = whole_if_near(self._free_gpus[gpu] + share)

    def _accept(self, grants: sync.Grants, now: float) -> None:
        part = grants["part"]
        fill = compile_template(grants["template"]) if grants["template"] is not None else self._templates[part or 0]
        if part is not None:
            self._templates[part] = fill
        resources = Resources(*grants["resources"])
        for index, count, attempt, row in grants["tasks"]:
            task = Task((grants["bundle"], index, count), attempt, grants["owner"], resources, {}, now)
            task.since += grants.get("keep", 0.0)
            if resources.gpus:
                task.gpu_clock = grants.get("gpu_clock", 0)
            self.waiting[task.grant] = task
            try:
                task.command = fill(index, row)
            except (LookupError, TypeError) as error:
                self.end(task, {"outcome": "error", "error": f"its description is malformed: {error!r}"}, now)

    def _results_to_send(self, now: float) -> list[Result]:
        results = []
        size = 0
        for result, ended_at in self._ended.values():
            if size > _RESULT_BYTES_PER_SYNC:
                break
            result["age"] = round(now - ended_at, 3)
            results.append(result)
            size += 200
            if not _NUMBERS_ONLY.issuperset(result):
                size += sum(len(payload.get("data", "")) for payload in sync.payloads(result))
                size += len(result.get("error", "")) + sum(map(len, result.get("missing", ())))
        return results


def last_word(pilot_id: str) -> sync.SyncRequest:
    """Tells the broker that a pilot is dead and its tasks ended, so that they need not wait out the lease."""
    return {**_blank_request(pilot_id, sync.LAST_SYNC), "phase": "leaving"}


def _blank_request(pilot_id: str, number: int) -> sync.SyncRequest:
    return {
        "protocol": sync.PROTOCOL,
        "pilot": pilot_id,
        "number": number,
        "applied": 0,
        "epoch": None,
        "phase": "working",
        "time_left": None,
        "relayed": False,
        "resting": None,
        "inventory": None,
        "started": [],
        "ended": [],
        "templates": [],
    }
