"""The one way to change tasks: load some, move them, and flush. It keeps the counts and the history true."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from operator import attrgetter
from typing import Any

import sqlalchemy as sa

from towline_broker.energy.tariffs import Tariffs
from towline_broker.monitoring import logbook
from towline_broker.scheduling.shares import charge
from towline_broker.store.prepared import Among, Prepared
from towline_broker.store.tables import IS_LENT, Loan, attempts, events, placements, seats, task_groups, tasks
from towline_broker.store.writer import Tx
from towline_broker.tasks import parents
from towline_broker.tasks.catalog import Catalog, Group
from towline_broker.tasks.runtimes import Runtimes
from towline_broker.tasks.tallies import TALLIES, add_all_tallies
from towline_broker.timetable.clocks import speed_at
from towline_broker.usage.meter import Meter, Record
from towline_core.lifecycle import Cause, State, next_state
from towline_wire.sync import Result
from towline_wire.text import one_line

_OUTPUT_KEYS = ("stdout", "stderr", "files", "more_files", "left_behind")
_MEASURES = (
    "outcome",
    "runtime",
    "exit_code",
    "signal",
    "cpu_time",
    "peak_memory",
    "peak_disk",
    "rank_memory",
    "gpu_clock",
)

TaskKey = tuple[int, int]


@dataclass(slots=True)
class Task:
    """A row of the `task` table."""

    bundle_id: int
    idx: int
    group_id: int
    state: int
    loan: int
    grants: int
    pilot_id: int | None
    started: bool
    attempts: int
    completions: int
    holds: int
    hold_code: int | None
    hold_subcode: int | None
    first_started: float | None
    since: float | None
    reason: str | None


_COLUMNS = tuple(field.name for field in fields(Task))
_values = attrgetter(*_COLUMNS)
_SELECT = sa.select(*tasks.c[_COLUMNS])
_BY_INDEX = Prepared(_SELECT.where(tasks.c.bundle_id == sa.bindparam("bundle"), Among(tasks.c.idx, "indexes")))
_LENT_TO = Prepared(sa.select(*tasks.c["bundle_id", "idx"]).where(tasks.c.pilot_id == sa.bindparam("pilot"), IS_LENT))
_UPDATE_TASK = Prepared(tasks.update().where(tasks.c.bundle_id == sa.bindparam("b"), tasks.c.idx == sa.bindparam("i")))
_UPDATE_KEYS = ("b", "i", *_COLUMNS[2:])
_UPDATE_ATTEMPT = Prepared(
    attempts.update().where(
        attempts.c.bundle_id == sa.bindparam("b"),
        attempts.c.idx == sa.bindparam("i"),
        attempts.c.number == sa.bindparam("n"),
    )
)
_BLANK_ATTEMPT = dict.fromkeys((*_MEASURES, "clock_refusal", "energy", "outputs"))
_ADD_ATTEMPT, _ADD_PLACEMENT, _ADD_EVENT = (Prepared(each.insert().inline()) for each in (attempts, placements, events))
_IS_GROUP = task_groups.c.id == sa.bindparam("group")
_RUNTIMES = Prepared(sa.select(*task_groups.c["samples", "typical_runtime", "longest_runtime"]).where(_IS_GROUP))
_SET_RUNTIMES = Prepared(task_groups.update().where(_IS_GROUP))


class Ledger:
    def __init__(self, tx: Tx, catalog: Catalog, tariffs: Tariffs) -> None:
        self.tx = tx
        self.catalog = catalog
        self.changed_tasks = False
        self.pilots_to_wake: set[int] = set()
        self.freed_work = False  # some task became ready, or left a concurrency limit
        self._groups: dict[int, Group] = {}
        self._loaded: dict[TaskKey, tuple[Task, tuple[Any, ...]]] = {}
        self._new_attempts: dict[TaskKey, dict[str, Any]] = {}
        self._closed_attempts: list[dict[str, Any]] = []
        self._placements: list[dict[str, Any]] = []
        self._events: list[dict[str, Any]] = []
        self._tallies: defaultdict[int, defaultdict[str, float]] = defaultdict(lambda: defaultdict(int))
        self._charges: defaultdict[int, float] = defaultdict(float)
        self._runtimes: defaultdict[int, list[float]] = defaultdict(list)
        self._lower_bounds: dict[int, float] = {}
        self._awaited: dict[int, list[sa.Row[Any]]] = {}
        self._meter = Meter(tx, catalog, tariffs)

    def group(self, task: Task) -> Group:
        try:
            return self._groups[task.group_id]
        except KeyError:
            return self._groups.setdefault(task.group_id, self.catalog.group(self.tx, task.group_id))

    def load(self, keys: Iterable[TaskKey]) -> dict[TaskKey, Task]:
        """Those of the tasks that exist."""
        wanted, by_bundle = dict.fromkeys(keys), defaultdict(list)
        for key in wanted:
            if key not in self._loaded:
                by_bundle[key[0]].append(key[1])
        for bundle, indexes in by_bundle.items():
            self._track(_BY_INDEX.rows(self.tx, bundle=bundle, indexes=indexes))
        return {key: self._loaded[key][0] for key in wanted if key in self._loaded}

    def lent_to(self, pilot_id: int) -> list[Task]:
        """As the store has it. This ledger may have taken some back since."""
        return list(self.load(map(tuple, _LENT_TO.rows(self.tx, pilot=pilot_id))).values())

    def select(self, *conditions: Any, limit: int | None = None) -> list[Task]:
        return self._track(self.tx.db.execute(_SELECT.where(*conditions).limit(limit)))

    def move(
        self,
        task: Task,
        cause: Cause,
        reason: str | None = None,
        *,
        at: float | None = None,
        in_attempt: bool = False,
        has_outputs: bool = False,
    ) -> None:
        group = self.group(task)
        waits = group.has_parents and cause in (Cause.RELEASED, Cause.RETRIED) and self._must_wait(task)
        task.state = int(next_state(task.state, cause, waits=waits))
        # A reason may quote a file name that is not UTF-8, which a text column cannot hold.
        task.reason = reason = reason and reason.encode(errors="backslashreplace").decode()
        task.since = self.tx.now if at is None else at
        if cause == Cause.STARTED:
            self._uncount_loss(task)
        self.freed_work |= group.is_capped
        self._events.append(
            {
                "bundle_id": task.bundle_id,
                "idx": task.idx,
                "time": task.since,
                "cause": int(cause),
                "attempt": task.attempts if in_attempt else None,
                "reason": reason,
                "hold_code": task.hold_code,
                "hold_subcode": task.hold_subcode,
                "delivered": 0 if has_outputs or group.has_log else None,
            }
        )

    def recall(self, task: Task) -> None:
        """Void the task's grant. A holder is told to stop, and nobody else gets the task until it confirms."""
        if task.loan == Loan.NONE:
            task.pilot_id = None
        else:
            task.loan = Loan.REVOKED
            self.pilots_to_wake.update(pilot_id for pilot_id, _ in self._holders(task))

    def open_attempt(self, task: Task, at: float) -> None:
        task.started = True
        task.attempts += 1
        task.first_started = task.first_started or at
        bundle, index, number = task.bundle_id, task.idx, task.attempts
        self._new_attempts[bundle, index] = dict(_BLANK_ATTEMPT, bundle_id=bundle, idx=index, number=number, started=at)
        for position, (pilot_id, cpus) in enumerate(self._holders(task)):
            self._placements.append(
                {"bundle_id": bundle, "idx": index, "attempt": number}
                | {"position": position, "pilot_id": pilot_id, "cpus": cpus}
            )
        self._tallies[task.group_id]["attempts"] += 1

    def close_attempt(self, task: Task, result: Result | None) -> None:
        """Record how the attempt ended and what it used. With no result, its pilot was lost."""
        reported: Mapping[str, Any] = result or {"outcome": "lost"}
        opened = self._new_attempts.get((task.bundle_id, task.idx))
        if (row := opened) is None:
            row = {"b": task.bundle_id, "i": task.idx, "n": task.attempts}
            self._closed_attempts.append(row)
        for name in _MEASURES:
            row[name] = reported.get(name)
        row["clock_refusal"] = one_line(reported["clock_refusal"][:500]) if "clock_refusal" in reported else None
        row["energy"] = None
        row["outputs"] = None if reported.keys().isdisjoint(_OUTPUT_KEYS) else _outputs(task, reported)
        if task.state != State.RUNNING:
            self._uncount_loss(task)
        self._count_use(task, reported, opened["started"] if opened else None, row)

    def count_duplicate(self, task: Task, result: Record) -> None:
        """What a second copy has used, which never became one of the task's attempts. Its result gets its energy."""
        self._tallies[task.group_id]["attempts"] += 1
        self._count_use(task, result, None, result)
        self._meter.flush()

    def note_lower_bound(self, task: Task, runtime: float) -> None:
        """Tasks of this group can occupy a pilot for at least this long, though none has been seen to end so."""
        self._lower_bounds[task.group_id] = max(runtime, self._lower_bounds.get(task.group_id, 0.0))

    def flush(self) -> None:
        """Write everything. The ledger is spent afterwards."""
        changed = []
        for task, before in self._loaded.values():
            after = _values(task)
            if after != before:
                changed.append(dict(zip(_UPDATE_KEYS, after, strict=True)))
                self._count(before[2], before[3], before[4], -1)
                self._count(task.group_id, task.state, task.loan, +1)
        self._meter.flush()
        for statement, rows in (
            (_UPDATE_TASK, changed),
            (_ADD_ATTEMPT, list(self._new_attempts.values())),
            (_UPDATE_ATTEMPT, self._closed_attempts),
            (_ADD_PLACEMENT, self._placements),
            (_ADD_EVENT, self._events),
        ):
            statement.run_for_each(self.tx, rows)
        add_all_tallies(self.tx, self._tallies)
        for group_id in self._runtimes.keys() | self._lower_bounds.keys():
            self._learn_runtime(group_id)
        for user_id, core_seconds in self._charges.items():
            charge(self.tx, user_id, core_seconds)
        logbook.tasks_moved(self.tx, self._events)
        self.changed_tasks = bool(changed)
        self.freed_work |= any(more["ready"] > 0 for more in self._tallies.values())

    def _must_wait(self, task: Task) -> bool:
        if task.bundle_id not in self._awaited:
            self._awaited[task.bundle_id] = parents.unmet(self.tx, task.bundle_id)
        return parents.must_wait(self.tx, self._awaited[task.bundle_id], task.idx)

    def _count_use(self, task: Task, reported: Mapping[str, Any], started: float | None, record: Record) -> None:
        group, outcome, pilot_id = self.group(task), reported["outcome"], task.pilot_id or self._leader(task)
        runtime, cpu_time = max(0.0, reported.get("runtime", 0.0)), max(0.0, reported.get("cpu_time", 0.0))
        if "runtime" not in reported and outcome in ("lost", "evicted"):
            # Fair share leaves this out: it is only an estimate, and may be taken back.
            runtime = self._meter.count_lost(
                group, pilot_id, (task.bundle_id, task.idx, task.attempts), started, record
            )
        else:
            end = self.tx.now - max(0.0, reported.get("age", 0.0))
            self._meter.count(group, pilot_id, end, runtime, reported, record)
            self._charges[group.owner_id] += runtime * group.resources.cpus
        self._add_seconds(group, runtime, cpu_time)
        if outcome == "exited":
            # What is learned is the time at full clock.
            speed = speed_at(self.tx, pilot_id, reported["gpu_clock"]) if "gpu_clock" in reported else 1.0
            self._runtimes[group.id].append(runtime * speed)

    def _uncount_loss(self, task: Task) -> None:
        """An attempt that was given up as lost may turn out to have gone on."""
        is_new = (task.bundle_id, task.idx) in self._new_attempts
        if not is_new and (counted := self._meter.take_back_lost((task.bundle_id, task.idx, task.attempts))):
            self._add_seconds(counted[0], -counted[1], 0.0)

    def _add_seconds(self, group: Group, runtime: float, cpu_time: float) -> None:
        tallies = self._tallies[group.id]
        tallies["core_seconds"] += runtime * group.resources.cpus
        tallies["gpu_seconds"] += runtime * group.resources.gpus
        tallies["cpu_seconds"] += cpu_time

    def _leader(self, task: Task) -> int:
        """The first pilot of an attempt that spans several. Its seats may be gone by now."""
        key = {"bundle_id": task.bundle_id, "idx": task.idx, "attempt": task.attempts, "position": 0}
        unwritten = (row["pilot_id"] for row in self._placements if key.items() <= row.items())
        stored = sa.select(placements.c.pilot_id).filter_by(**key)
        return int(next(unwritten, None) or self.tx.db.execute(stored).scalar_one())

    def _holders(self, task: Task) -> list[tuple[int, int]]:
        """The pilots that have it, each with the CPUs that it takes there."""
        group = self.group(task)
        if task.pilot_id is not None:
            return [(task.pilot_id, group.resources.cpus)]
        query = seats.select().where(seats.c.bundle_id == task.bundle_id, seats.c.idx == task.idx)
        found = self.tx.db.execute(query.order_by(seats.c.position))
        return [(seat.pilot_id, group.needs.resources(seat.ranks).cpus) for seat in found]

    def _track(self, rows: Iterable[Any]) -> list[Task]:
        return [self._loaded.setdefault((row[0], row[1]), (Task(*row), tuple(row)))[0] for row in rows]

    def _count(self, group_id: int, state: int, loan: int, step: int) -> None:
        tallies = self._tallies[group_id]
        tallies[TALLIES[state]] += step
        if state == State.QUEUED and not loan:
            tallies["ready"] += step

    def _learn_runtime(self, group_id: int) -> None:
        (known,) = _RUNTIMES.rows(self.tx, group=group_id)
        samples, typical, longest = Runtimes(*known).after(self._runtimes[group_id])
        # A bound alone is no estimate: the run time stays unknown until a task has ended by itself.
        if samples:
            bound = self._lower_bounds.get(group_id, 0.0)
            typical, longest = max(typical, bound), max(longest, bound)
            _SET_RUNTIMES.run(
                self.tx, group=group_id, samples=samples, typical_runtime=typical, longest_runtime=longest
            )


def _outputs(task: Task, reported: Mapping[str, Any]) -> str | None:
    outputs = {name: reported[name] for name in _OUTPUT_KEYS if name in reported}
    if task.pilot_id is not None:
        outputs.pop("more_files", None)  # only the broker gathers these, from a gang
    return json.dumps(outputs) if outputs else None
