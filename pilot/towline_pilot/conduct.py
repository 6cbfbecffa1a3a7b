"""The pilot's decisions: when to sync, retry, evict, spool and leave. No I/O: the time comes in as a value."""

from __future__ import annotations

import math
from typing import Protocol

from towline_pilot.connection import BrokerError, BusyError, RefusedError
from towline_pilot.contact import Contact
from towline_pilot.doubts import Doubts
from towline_pilot.holdings import Holdings, Task
from towline_pilot.options import Options
from towline_pilot.runner import Runner
from towline_pilot.stopping import vacate_seconds
from towline_wire.resources import Resources
from towline_wire.sync import Outcome, SyncReply, SyncRequest
from towline_wire.units import format_duration, format_size

# With work in hand, news waits this long, so that one sync and one commit carry many tasks.
_BATCH_SECONDS = 0.1
_STOCKED_BATCH_SECONDS = 0.25
_TICK_SECONDS = 0.5
_FIRST_CONTACT_SECONDS = 60.0
_SELF_TEST_CONTACT_SECONDS = 20.0
_FAREWELL_SECONDS = 8.0
_UPLOAD_SECONDS = 60.0
_CHECKPOINT_UPLOAD_SECONDS = 300.0
_WINDING_DOWN = "its wall time is nearly over"
# A KILL may follow TERM within five seconds. So long do we wait for the broker, or for tasks to stop, before spooling.
_HURRIED_SECONDS = 1.5


class Edge(Protocol):
    """How the decisions reach the world. The first three return at once, and their outcomes come later."""

    def send_sync(self, request: SyncRequest, timeout: float) -> None:
        """Leads to `on_reply`."""

    def park(self) -> None:
        """Leads to `on_unparked`."""

    def take_up_spool(self) -> None:
        """Leads to `on_unspooled`."""

    def spool_results(self) -> bool:
        """Says whether all that the broker has not acknowledged is now safe."""

    def cached(self) -> dict[str, float]:
        """The large inputs and images on the node, with the seconds that each took to get."""

    def way(self) -> str:
        """By which the broker was last reached."""

    def explain(self, error: BrokerError) -> str: ...

    def log(self, line: str) -> None: ...


def deadline_for(walltime: float | None, now: float) -> float:
    """Until when tasks may run. The rest is for stopping them and telling the broker."""
    return math.inf if walltime is None else now + walltime - min(60.0, walltime / 20)


class Conduct:
    def __init__(
        self,
        options: Options,
        holdings: Holdings,
        runner: Runner,
        doubts: Doubts,
        contact: Contact,
        edge: Edge,
        deadline: float,
    ) -> None:
        self.exit_status: int | None = None
        self._options = options
        self._holdings = holdings
        self._runner = runner
        self._doubts = doubts
        self._contact = contact
        self._edge = edge
        self._deadline = deadline
        self._parked = self._woken = self._stays = self._is_throttled = self._is_evicted = False
        self._unspooling = self._unspooled = self._tried_spooling = self._spooled = False
        self._lull = 0.0
        self._told_cached: set[str] = set()
        self._busy_at = self._tick_at = contact.heard_at
        self._evicted_at = self._give_up_at = math.inf

    def step(self, now: float) -> float:
        """Do what is due, and say when to come again. Call it after each event too."""
        self._doubts.settle(now)
        if now >= self._tick_at:
            self._tick(now)
        if self.exit_status is not None:
            return now
        self._advance(now)
        if self._next_sync_at() <= now:
            self._call_home(now)
        return min(self._next_sync_at(), self._tick_at, self._doubts.next_due)

    def on_signal(self, now: float) -> None:
        self._doubts.signalled = True
        # After a slow prolog, the batch system's clock is ahead of ours.
        is_late = self._options.batch and self._deadline - now < (self._options.walltime or 0) / 20
        self._is_evicted |= self._holdings.phase == "working" and not is_late
        self._evict("walltime" if is_late else "evicted", "asked to leave", now)

    def on_notice(self, now: float) -> None:
        self._is_evicted |= self._holdings.phase == "working"
        self._evict("evicted", "its cloud is taking this machine back", now)

    def rest(self, reason: str | None) -> None:
        """Take no tasks while there is a reason."""
        if self._holdings.resting not in (reason, _WINDING_DOWN):
            self._edge.log(f"resting: {reason}" if reason else "taking tasks")
            self._holdings.resting, self._woken = reason, True
        if reason:
            self._stop_running("evicted")

    def on_reply(self, request: SyncRequest, reply: SyncReply | BrokerError, now: float) -> None:
        self._contact.in_flight = False
        if isinstance(reply, RefusedError):
            self._exit(1, f"the broker turned this pilot away: {reply}")
        elif isinstance(reply, BrokerError):
            self._on_failure(reply, now)
        else:
            for task in self._holdings.apply(request, reply, now):
                self._runner.stop(task, "stopped")
            for bundle, index, count in reply.get("give_back", ()):
                if unstarted := self._holdings.waiting.get((bundle, index, count)):
                    self._runner.stop(unstarted, "returned")
                    self._woken = True
            for peek in reply.get("peeks", ()):
                self._runner.peek(peek)
            self._stays, self._lull = reply.get("stay", False), reply.get("lull", 0.0)
            if reply.get("leave"):
                self._evict("evicted", "its allocation is no longer needed", now)
            if self._holdings.in_step:
                self._on_contact(request, now)

    def on_unparked(self, wanted: bool | Exception) -> None:
        self._parked = False
        if wanted is False:
            self._park()
        else:
            self._woken = True
            if isinstance(wanted, Exception):
                # If only this route fails, behind some proxy, we poll rather than spin.
                self._contact.retry_at = max(self._contact.retry_at, self._contact.sent_at + _TICK_SECONDS)

    def on_unspooled(self, had_entries: bool | BrokerError, now: float) -> None:
        self._contact.in_flight = self._unspooling = False
        if isinstance(had_entries, BrokerError):
            self._on_failure(had_entries, now)
        else:
            self._unspooled = True
            if had_entries:
                self._contact.failures = 0

    def _advance(self, now: float) -> None:
        holdings = self._holdings
        self._runner.sender.advance()
        if holdings.phase == "working" and not holdings.resting:
            # Once the lease is out, the broker may have lent these tasks to others.
            if self._contact.silence(now) < holdings.lease:
                self._runner.advance(now)
        else:
            for task in list(holdings.waiting.values()):
                self._runner.stop(task, "returned")
            if holdings.phase == "draining" and not holdings.has_tasks:
                holdings.phase = "leaving"
        if holdings.has_tasks or self._stays:
            self._busy_at = now

    def _tick(self, now: float) -> None:
        self._tick_at = min(now + _TICK_SECONDS, self._deadline if now < self._deadline else math.inf)
        holdings, options, contact = self._holdings, self._options, self._contact
        for task in holdings.surplus(now):
            self._runner.stop(task, "returned")
        silence = contact.silence(now)
        if now >= self._deadline:
            self._evict("walltime", _WINDING_DOWN, now)
        elif options.walltime and now >= self._deadline - options.walltime / 10:
            self._let_tasks_save(now)
        if options.walltime is None and contact.failures and silence > options.orphan_timeout:
            # The broker now takes them for stopped, and two attempts must not write the same files.
            for task in [task for task in holdings.running.values() if task.command.get("folder")]:
                self._runner.stop(task, "evicted")
        if options.spool and not self._tried_spooling and self._is_stranded(now):
            self._tried_spooling, self._spooled = True, self._edge.spool_results()
        if self._spooled and not holdings.running:
            self._exit(0, f"left after {format_duration(silence)} without word from the broker")
        elif now > self._give_up_at:
            self._exit(0, "left without the broker's answer" if contact.failures else "left before all was sent")
        elif contact.failures and self._is_throttled:
            return  # the broker is there, and only asks for patience
        elif not contact.is_made:
            if contact.failures and not self._unspooling and silence > _first_contact_seconds(options):
                fix = "Check that this node can reach that address, or set `broker_url` in the site file."
                self._exit(1, f"{contact.last_error}. {fix}")
        elif contact.failures and silence > options.orphan_timeout and self._is_settled():
            self._exit(1, f"no word from the broker for {format_duration(silence)}; its tasks will run again")
        elif now - self._busy_at > options.idle_timeout and not holdings.has_results:
            self._evict("evicted", f"idle for {format_duration(options.idle_timeout)}", now)

    def _let_tasks_save(self, now: float) -> None:
        """Tasks that keep checkpoints are stopped ahead of the others, to have their time for one more."""
        for task in list(self._holdings.running.values()):
            if task.command.get("checkpointing") and now >= self._deadline - vacate_seconds(task.command):
                self._holdings.resting = _WINDING_DOWN
                self._runner.stop(task, "walltime")

    def _is_settled(self) -> bool:
        """Whether every task that was started has a result that could be spooled."""
        return not self._holdings.running and self._doubts.next_due == math.inf

    def _is_stranded(self, now: float) -> bool:
        """Whether it is time to leave the results in the spool."""
        holdings, options, contact = self._holdings, self._options, self._contact
        if not contact.is_made:
            return False
        settled = self._is_settled()
        if holdings.phase == "working":
            patience = min(options.orphan_timeout, max(holdings.lease, options.idle_timeout))
            return settled and contact.failures > 0 and contact.silence(now) > patience
        unanswered = contact.failures > 0 or (contact.in_flight and now - contact.sent_at > _HURRIED_SECONDS)
        is_due = now > self._give_up_at or (unanswered and (settled or now - self._evicted_at > _HURRIED_SECONDS))
        return is_due and bool(holdings.has_results or self._runner.uploads)

    def _evict(self, outcome: Outcome, why: str, now: float) -> None:
        holdings = self._holdings
        if holdings.phase != "working":
            return
        self._edge.log(f"leaving: {why}")
        holdings.phase = "draining"
        self._contact.retry_at = self._evicted_at = now
        self._woken = True  # to learn at once whether the broker is there
        # Finished tasks' outputs are worth sending until we are killed, or the wall time's margin is used up.
        ending = max(map(_seconds_to_end, (*holdings.running.values(), *holdings.uploading.values())), default=0.0)
        self._give_up_at = now + max(ending + _FAREWELL_SECONDS, _UPLOAD_SECONDS if holdings.uploading else 0.0)
        self._stop_running(outcome)

    def _stop_running(self, outcome: Outcome) -> None:
        for task in (*self._holdings.running.values(), *self._holdings.lined_up.values()):
            self._runner.stop(task, outcome)

    def _next_sync_at(self) -> float:
        holdings, contact = self._holdings, self._contact
        if contact.in_flight or self._spooled:
            return math.inf
        if not holdings.in_step or self._woken or self._runner.glimpses or holdings.phase == "leaving":
            return contact.retry_at
        if holdings.has_results and not (holdings.waiting and holdings.running):
            return contact.retry_at
        if holdings.is_well_stocked:
            return contact.sent_at + _STOCKED_BATCH_SECONDS
        if holdings.has_results or holdings.checkpoints:
            return contact.sent_at + _BATCH_SECONDS
        if holdings.has_starts:
            return contact.sent_at + max(_BATCH_SECONDS, self._lull)
        return contact.sent_at + holdings.lease / 3

    def _call_home(self, now: float) -> None:
        holdings, contact = self._holdings, self._contact
        # Those who were cut off with us may have spooled results, whose tasks we must not be granted.
        was_away = not contact.is_made or (contact.failures > 0 and contact.silence(now) > holdings.lease)
        contact.in_flight = True
        if self._options.spool and was_away and holdings.phase == "working" and not self._unspooled:
            self._unspooling = True
            self._edge.take_up_spool()
        else:
            self._unspooled, self._woken, contact.sent_at = False, False, now
            self._edge.send_sync(self._next_request(now), contact.timeout(holdings.lease))

    def _next_request(self, now: float) -> SyncRequest:
        request = self._holdings.next_request(now, None if self._deadline == math.inf else self._deadline - now)
        if self._runner.glimpses:
            request["glimpses"], self._runner.glimpses = self._runner.glimpses, []
        cached = self._edge.cached()
        if request["inventory"] or set(cached) != self._told_cached:
            told = set() if request["inventory"] else self._told_cached
            request["fetched"] = {key: seconds for key, seconds in cached.items() if key not in told}
            request["cached"], self._told_cached = list(cached), set(cached)
        if self._is_evicted:
            request["evicted"] = True
        return request

    def _on_failure(self, error: BrokerError, now: float) -> None:
        holdings, contact = self._holdings, self._contact
        self._is_throttled = isinstance(error, BusyError)
        contact.note_failure(self._edge.explain(error), holdings.lease, now)
        if contact.failures == 3:
            self._edge.log(f"{contact.last_error}; trying on")
        if holdings.phase == "leaving" and not holdings.has_results and contact.failures > 1:
            self.exit_status = 0

    def _on_contact(self, request: SyncRequest, now: float) -> None:
        if not self._contact.is_made:
            cpus, memory, _, gpus = Resources(*self._holdings.description["resources"])
            way = self._edge.way()
            self._edge.log(f"joined {way} with {cpus} CPUs, {format_size(memory)} of memory and {gpus} GPUs")
            self._busy_at = now
        elif self._contact.failures >= 3:
            self._edge.log("the broker is back")
        self._contact.note_answer()
        self._tried_spooling = self._spooled
        if request["phase"] == "leaving":
            self.exit_status = 0
        elif not self._parked:
            self._park()

    def _park(self) -> None:
        self._parked = True
        self._edge.park()

    def _exit(self, status: int, why: str) -> None:
        self._edge.log(why)
        self.exit_status = status


def _seconds_to_end(task: Task) -> float:
    return vacate_seconds(task.command) + (_CHECKPOINT_UPLOAD_SECONDS if task.command.get("checkpointing") else 0.0)


def _first_contact_seconds(options: Options) -> float:
    usual = math.inf if options.desktop else _FIRST_CONTACT_SECONDS
    return min(_SELF_TEST_CONTACT_SECONDS if options.self_test else usual, options.orphan_timeout)
