"""The pilot's loop: when to sync, and when to leave."""

from __future__ import annotations

import contextlib
import math
import os
import random
import resource
import selectors
import signal
import time
from functools import partial

from towline_containers import find_runtime
from towline_pilot import node, stranding
from towline_pilot.checks import run_checks
from towline_pilot.connection import BrokerError, Connection, RefusedError, UnreachableError
from towline_pilot.desktop.rules import Rules
from towline_pilot.desktop.watch import watch_owner
from towline_pilot.doubts import Doubts
from towline_pilot.errands import Errands, Inbox
from towline_pilot.folders import remove_tree
from towline_pilot.gpus import find_gpus
from towline_pilot.holdings import Holdings
from towline_pilot.log import log
from towline_pilot.options import Options
from towline_pilot.processes import adopt_orphans, kill_children, wake_on
from towline_pilot.runner import Runner
from towline_pilot.spool import Spool
from towline_pilot.staging import Cache
from towline_pilot.surroundings import Surroundings
from towline_pilot.ways import Ways
from towline_wire.resources import Resources
from towline_wire.sync import Outcome, SyncReply, SyncRequest
from towline_wire.units import format_duration, format_size

# With work in hand, news waits this long, so that one sync and one commit carry many tasks.
_BATCH_SECONDS = 0.1
_TICK_SECONDS = 0.5
_FIRST_CONTACT_SECONDS = 60.0
_SELF_TEST_CONTACT_SECONDS = 20.0
_FAREWELL_SECONDS = 8.0
# A KILL may follow TERM within five seconds. So long do we wait for the broker, or for tasks to stop, before spooling.
_HURRIED_SECONDS = 1.5
_TRANSFER_THREADS = 4


def usable_time(walltime: float) -> float:
    """How long tasks may run. The rest is for stopping them and telling the broker."""
    return walltime - min(60.0, walltime / 20)


class Agent:
    def __init__(self, options: Options, pilot_id: str, folder: str, lifeline: int) -> None:
        adopt_orphans()
        self._options = options
        self._folder = folder
        self._lifeline = lifeline
        self._deadline = math.inf if options.walltime is None else time.monotonic() + usable_time(options.walltime)
        gpus = find_gpus(options.gpus, os.environ)
        runtime = find_runtime(os.environ, log)
        description = node.describe(options, folder, gpus, runtime)
        self._capacity = Resources(*description["resources"])
        self._holdings = Holdings(pilot_id, description, [gpu.id for gpu in gpus])
        self._selector = selectors.DefaultSelector()
        self._inbox = Inbox()
        self._ways = Ways(options)
        self._spool = Spool(options.spool, options.broker_id) if options.spool else None
        errands = partial(Errands, self._inbox, partial(Connection, self._ways, options.token, pilot_id))
        self._syncs, self._parking = errands(1), errands(1)
        environment = {"PATH": os.defpath, **node.task_environment(os.environ)}
        if gpus:
            environment["CUDA_VISIBLE_DEVICES"] = ""  # for tasks that asked for none
        surroundings = Surroundings(os.environ, environment, description["host"])
        if options.self_test:
            description["checks"] = run_checks(folder, runtime, surroundings, options.spool)
        description["shared_paths"] = surroundings.shared_paths
        description["attributes"]["HasFileTransferPluginMethods"] = surroundings.schemes
        cache = self._cache = Cache(folder, runtime, surroundings.cache_limit(self._capacity.disk), surroundings)
        transfers = errands(_TRANSFER_THREADS), errands(_TRANSFER_THREADS)
        self._doubts = Doubts()
        doubts = self._doubts if options.batch else None
        self._runner = Runner(
            self._holdings, cache, self._selector, *transfers, folder, surroundings, doubts, options.desktop
        )

        self._in_flight = self._parked = self._woken = self._connected = False
        self._unspooling = self._unspooled = self._tried_spooling = self._spooled = False
        self._stays = False
        self._told_cached: set[str] = set()
        self._failures = 0
        self._last_error = ""
        self._sent_at = self._heard_at = self._busy_at = self._retry_at = self._tick_at = time.monotonic()
        self._evicted_at = self._give_up_at = math.inf
        self._exit_status: int | None = None

    def run(self) -> int:
        self._set_up()
        while self._exit_status is None:
            now = time.monotonic()
            if now >= self._tick_at:
                self._tick(now)
            self._advance(now)
            sync_at = self._next_sync_at()
            if sync_at <= now:
                self._call_home(now)
                continue
            for key, _ in self._selector.select(min(sync_at, self._tick_at, self._doubts.next_due) - now):
                key.data()
            self._doubts.settle(time.monotonic())
        kill_children()
        remove_tree(self._folder)
        return self._exit_status

    def _set_up(self) -> None:
        os.chdir(self._folder)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, self._capacity.cpus + 256), hard))
        self._runner.fork_slots(self._capacity.cpus)
        signals = wake_on((signal.SIGTERM, signal.SIGINT), lambda number: None)
        for descriptor in (signals, self._lifeline):
            self._selector.register(descriptor, selectors.EVENT_READ, partial(self._on_eviction, descriptor))
        self._selector.register(self._inbox, selectors.EVENT_READ, self._inbox.deliver)
        if self._options.desktop:
            rules = Rules(self._options.hours, self._options.idle_after, self._options.max_load)
            self._rest(watch_owner(rules, partial(self._inbox.post, self._rest)))

    def _rest(self, reason: str | Exception | None) -> None:
        if isinstance(reason, Exception):
            raise reason
        if reason == self._holdings.resting:
            return
        log(f"resting: {reason}" if reason else "taking tasks")
        self._holdings.resting, self._woken = reason, True
        if reason:
            self._stop_running("evicted")

    def _advance(self, now: float) -> None:
        holdings = self._holdings
        if holdings.phase == "working" and not holdings.resting:
            # Once the lease is out, the broker may have lent these tasks to others.
            if now - self._heard_at < holdings.lease:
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
        holdings, options = self._holdings, self._options
        for task in holdings.surplus(now):
            self._runner.stop(task, "returned")
        silence = now - self._heard_at
        if now >= self._deadline:
            self._evict("walltime", "its wall time is nearly over")
        if self._spool and not self._tried_spooling and self._is_stranded(now):
            self._tried_spooling = True
            uploads = list(self._runner.uploads.values())
            self._spooled = stranding.leave_results(self._spool, holdings, uploads, options.token)
        if self._spooled and not holdings.running:
            self._exit(0, f"left after {format_duration(silence)} without word from the broker")
        elif now > self._give_up_at:
            self._exit(0, "left without the broker's answer" if self._failures else "left before all was sent")
        elif not self._connected:
            if self._failures and not self._unspooling and silence > self._first_contact_seconds():
                fix = "Check that this node can reach that address, or set `broker_url` in the site file."
                self._exit(1, f"{self._last_error}. {fix}")
        elif self._failures and silence > options.orphan_timeout and self._is_settled():
            self._exit(1, f"no word from the broker for {format_duration(silence)}; its tasks will run again")
        elif now - self._busy_at > options.idle_timeout and not holdings.has_results:
            self._evict("evicted", f"idle for {format_duration(options.idle_timeout)}")

    def _first_contact_seconds(self) -> float:
        options = self._options
        usual = math.inf if options.desktop else _FIRST_CONTACT_SECONDS
        return min(_SELF_TEST_CONTACT_SECONDS if options.self_test else usual, options.orphan_timeout)

    def _is_settled(self) -> bool:
        """Whether every task that was started has a result that could be spooled."""
        return not self._holdings.running and self._doubts.next_due == math.inf

    def _is_stranded(self, now: float) -> bool:
        """Whether it is time to leave the results in the spool."""
        holdings, options = self._holdings, self._options
        if not self._connected:
            return False
        settled = self._is_settled()
        if holdings.phase == "working":
            patience = min(options.orphan_timeout, max(holdings.lease, options.idle_timeout))
            return settled and self._failures > 0 and now - self._heard_at > patience
        unanswered = self._failures > 0 or (self._in_flight and now - self._sent_at > _HURRIED_SECONDS)
        is_due = now > self._give_up_at or (unanswered and (settled or now - self._evicted_at > _HURRIED_SECONDS))
        return is_due and bool(holdings.has_results or self._runner.uploads)

    def _on_eviction(self, descriptor: int) -> None:
        if not os.read(descriptor, 4096):
            self._selector.unregister(descriptor)
        self._doubts.signalled = True
        # After a slow prolog, the batch system's clock is ahead of ours.
        is_late = self._options.batch and self._deadline - time.monotonic() < (self._options.walltime or 0) / 20
        self._evict("walltime" if is_late else "evicted", "asked to leave")

    def _evict(self, outcome: Outcome, why: str) -> None:
        holdings = self._holdings
        if holdings.phase != "working":
            return
        log(f"leaving: {why}")
        holdings.phase = "draining"
        self._retry_at = self._evicted_at = time.monotonic()
        self._woken = True  # to learn at once whether the broker is there
        # Finished tasks' outputs are worth sending until we are killed, or the wall time's margin is used up.
        self._give_up_at = self._retry_at + (60.0 if holdings.uploading else _FAREWELL_SECONDS)
        self._stop_running(outcome)

    def _stop_running(self, outcome: Outcome) -> None:
        for task in list(self._holdings.running.values()):
            self._runner.stop(task, outcome)

    def _next_sync_at(self) -> float:
        holdings = self._holdings
        if self._in_flight or self._spooled:
            return math.inf
        if not holdings.in_step or self._woken or self._runner.glimpses or holdings.phase == "leaving":
            return self._retry_at
        if holdings.has_results and not (holdings.waiting and holdings.running):
            return self._retry_at
        if holdings.has_results or holdings.has_starts:
            return self._sent_at + _BATCH_SECONDS
        return self._sent_at + holdings.lease / 3

    def _call_home(self, now: float) -> None:
        holdings, spool = self._holdings, self._spool
        # Those who were cut off with us may have spooled results, whose tasks we must not be granted.
        was_away = not self._connected or (self._failures > 0 and now - self._heard_at > holdings.lease)
        if spool and was_away and holdings.phase == "working" and not self._unspooled:
            self._in_flight = self._unspooling = True
            self._syncs.run(lambda _: stranding.take_up(spool, self._ways), self._on_unspooled)
        else:
            self._unspooled = False
            self._send_sync(now)

    def _on_unspooled(self, had_entries: bool | Exception) -> None:
        self._in_flight = self._unspooling = False
        if isinstance(had_entries, BrokerError):
            self._on_failure(had_entries, time.monotonic())
        elif isinstance(had_entries, Exception):
            raise had_entries
        else:
            self._unspooled = True
            if had_entries:
                self._failures = 0

    def _send_sync(self, now: float) -> None:
        self._in_flight, self._woken, self._sent_at = True, False, now
        request = self._holdings.next_request(now, None if self._deadline == math.inf else self._deadline - now)
        self._add_news(request)
        # Longer after each failure, or a slow link would never get a large report through.
        timeout = max(2.0, self._holdings.lease / 3) * min(1 + self._failures, 4)
        self._syncs.run(lambda connection: connection.sync(request, timeout), partial(self._on_reply, request))

    def _add_news(self, request: SyncRequest) -> None:
        if self._runner.glimpses:
            request["glimpses"], self._runner.glimpses = self._runner.glimpses, []
        cached = self._cache.bulky()
        if request["inventory"] or set(cached) != self._told_cached:
            request["cached"], self._told_cached = cached, set(cached)

    def _on_reply(self, request: SyncRequest, reply: SyncReply | Exception) -> None:
        now = time.monotonic()
        self._in_flight = False
        if isinstance(reply, RefusedError):
            self._exit(1, f"the broker turned this pilot away: {reply}")
        elif isinstance(reply, BrokerError):
            self._on_failure(reply, now)
        elif isinstance(reply, Exception):
            raise reply
        else:
            for task in self._holdings.apply(request, reply, now):
                self._runner.stop(task, "stopped")
            for peek in reply.get("peeks", ()):
                self._runner.peek(peek)
            self._stays = reply.get("stay", False)
            if reply.get("leave"):
                self._evict("evicted", "its allocation is no longer needed")
            if self._holdings.in_step:
                self._on_contact(request, now)

    def _on_failure(self, error: BrokerError, now: float) -> None:
        self._failures += 1
        is_whole = isinstance(error, UnreachableError)
        self._last_error = str(error if is_whole else UnreachableError([(self._ways.current, error)]))
        if self._failures == 3:
            log(f"{self._last_error}; trying on")
        pause = min(0.05 * 2 ** min(self._failures, 10), 5.0, self._holdings.lease / 3)
        self._retry_at = now + pause * random.uniform(0.5, 1.0)
        holdings = self._holdings
        if holdings.phase == "leaving" and not holdings.has_results and self._failures > 1:
            self._exit_status = 0

    def _on_contact(self, request: SyncRequest, now: float) -> None:
        if not self._connected:
            cpus, memory, _, gpus = self._capacity
            log(f"joined {self._ways.current} with {cpus} CPUs, {format_size(memory)} of memory and {gpus} GPUs")
            self._busy_at = now
        elif self._failures >= 3:
            log("the broker is back")
        self._connected, self._failures, self._heard_at = True, 0, self._sent_at
        self._tried_spooling = self._spooled
        if request["phase"] == "leaving":
            self._exit_status = 0
        elif not self._parked:
            self._park()

    def _park(self) -> None:
        self._parked = True
        self._parking.run(Connection.park, self._on_unparked)

    def _on_unparked(self, wanted: bool | Exception) -> None:
        self._parked = False
        if wanted is False:
            self._park()
        else:
            self._woken = True
            if isinstance(wanted, Exception):
                # If only this route fails, behind some proxy, we poll rather than spin.
                self._retry_at = max(self._retry_at, self._sent_at + _TICK_SECONDS)

    def _exit(self, status: int, why: str) -> None:
        log(why)
        self._exit_status = status
