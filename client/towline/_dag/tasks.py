"""Turn ready nodes into tasks of the bundle, and their tasks' endings back into events for the scheduler."""

import contextlib
from bisect import bisect_right, insort
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from towline._dag.describing import describe, digest_of
from towline._dag.files import Plan
from towline._feed import Ending
from towline._submit.growing import GrowingBundle
from towline_core.dag.memory import Stage
from towline_core.dag.rules import NOT_SUBMITTED, REMOVED
from towline_core.dag.scheduler import Scheduler
from towline_core.dag.scope import LiveNode
from towline_core.description import BundleDescription
from towline_core.errors import AccessError, InputError, TowlineError, UnreachableError

_NODES_PER_CALL = 200
_BY_A_PERSON = "cancelled by "


@dataclass(slots=True)
class _Flight:
    live: LiveNode
    tasks: range
    ended: set[int] = field(default_factory=set)


class NodeTasks:
    def __init__(self, bundle: GrowingBundle, scheduler: Scheduler, plan: Plan, warn: Callable[[str], None]) -> None:
        self._bundle = bundle
        self._scheduler = scheduler
        self._plan = plan
        self._warn = warn
        self._flights: dict[LiveNode, _Flight] = {}
        self._by_first: dict[int, _Flight] = {}
        self._firsts: list[int] = []
        self._size = 0  # of the bundle, as far as we know
        self._early: dict[int, Ending] = {}  # of tasks from a request whose answer was lost
        self._batch = _NODES_PER_CALL  # 0 while the broker takes none, as under a quota

    @property
    def can_submit(self) -> bool:
        return bool(self._scheduler.ready and (self._batch or not self._flights))

    def adopt(self, sent: dict[str, range]) -> None:
        """Go on with the nodes that an earlier process submitted."""
        self._size = max((tasks.stop for tasks in sent.values()), default=0)
        for live in sorted(self._scheduler.submitted, key=lambda live: sent[live.label].start):
            tasks = sent[live.label]
            if tasks.stop == self._size and not live.progress.size:
                # A large node takes several requests, so the last one may be there only in part.
                with contextlib.suppress(InputError):
                    (whole,) = self._bundle.append([self._describe(live)], [live.label], late_values=True)
                    tasks = max(tasks, whole, key=len)
            self._watch(live, tasks, live.progress.digest)

    def submit(self, remember: Callable[[], None]) -> None:
        """Some of the ready nodes. `remember` must make their labels last, before the broker hears of them."""
        batch: dict[LiveNode, BundleDescription] = {}
        for _ in range(max(self._batch, 1) if self.can_submit else 0):
            if not (live := self._scheduler.take_ready()):
                break
            try:
                batch[live] = self._describe(live)
            except InputError as error:
                self._refuse(live, error)
        if batch := self._still_wanted(batch):
            remember()
            self._send(batch)

    def resubmit_changed(self) -> None:
        """Nodes whose tasks were held, or fitted nowhere, get what their files say now."""
        for live in list(self._flights):
            with contextlib.suppress(InputError):
                if live.progress.digest not in ("", digest_of(self._describe(live))):
                    self._scheduler.resubmit(live)

    def take(self, endings: Iterable[Ending]) -> None:
        """Their outputs must be home."""
        for ending in endings:
            if not ending.current or ending.state == "held":
                continue
            self._batch = min(2 * self._batch + 1, _NODES_PER_CALL)
            place = bisect_right(self._firsts, ending.index)
            flight = self._by_first.get(self._firsts[place - 1]) if place else None
            if flight and ending.index in flight.tasks and flight.live in self._scheduler.submitted:
                self._note(flight, ending)
            elif ending.index >= self._size:
                self._early[ending.index] = ending

    def drop(self, live: LiveNode) -> range | None:
        """Gives its tasks, unless all of them have been seen to end."""
        flight = self._flights.pop(live, None)
        return self._by_first.pop(flight.tasks.start).tasks if flight else None

    def _describe(self, live: LiveNode) -> BundleDescription:
        return describe(live, self._bundle.number, self._plan)

    def _still_wanted(self, batch: dict[LiveNode, BundleDescription]) -> dict[LiveNode, BundleDescription]:
        """A node that could not be read may have aborted the DAG."""
        return {live: each for live, each in batch.items() if live.progress.stage is Stage.READY}

    def _send(self, batch: dict[LiveNode, BundleDescription]) -> None:
        outcomes: list[range | InputError]
        try:
            outcomes = self._bundle.append_each([*batch.values()], [live.label for live in batch], late_values=True)
        except (AccessError, UnreachableError):
            raise
        except TowlineError as error:
            if len(batch) > 1 or (self._flights and not isinstance(error, InputError)):
                self._batch = len(batch) // 2  # to find the one at fault, or as many as there is room for
                for live in batch:
                    self._scheduler.put_back(live)
                return
            if not isinstance(error, InputError):
                raise
            outcomes = [error]
        self._batch = max(self._batch, 1)
        for (live, description), outcome in zip(batch.items(), outcomes, strict=True):
            for warning in description.warnings:
                self._warn(warning)
            if isinstance(outcome, range):
                self._watch(live, outcome, digest_of(description))
        for live, outcome in zip(batch, outcomes, strict=True):
            if isinstance(outcome, InputError) and live.progress.stage is Stage.READY:
                self._refuse(live, outcome)
        early, self._early = self._early, {}
        self.take(early.values())

    def _refuse(self, live: LiveNode, error: InputError) -> None:
        self._scheduler.tasks_ended(live, NOT_SUBMITTED, f"it could not be submitted: {error}")

    def _watch(self, live: LiveNode, tasks: range, digest: str) -> None:
        self._scheduler.was_submitted(live, len(tasks), digest)
        self._flights[live] = self._by_first[tasks.start] = _Flight(live, tasks)
        insort(self._firsts, tasks.start)
        self._size = max(self._size, tasks.stop)

    def _note(self, flight: _Flight, ending: Ending) -> None:
        flight.ended.add(ending.index)
        if len(flight.ended) == len(flight.tasks):
            self.drop(flight.live)
        elif ending.state == "done":
            return
        if ending.state == "done":
            self._scheduler.tasks_ended(flight.live, 0)
            return
        reason = ending.reason or ending.state
        self._scheduler.tasks_ended(
            flight.live, _returned(ending), reason, ending.index, reason.startswith(_BY_A_PERSON)
        )


def _returned(ending: Ending) -> int:
    """As DAGMan counts it. A task that was stopped, or that exited with 0 and still failed, was removed."""
    if ending.state == "cancelled":
        return REMOVED
    return -ending.signal if ending.signal else ending.exit_code or REMOVED
