"""The pilot's process: its set-up, loop, signals and threads. `conduct` makes the decisions."""

from __future__ import annotations

import contextlib
import gc
import os
import random
import resource
import selectors
import signal
import time
from functools import partial
from typing import TypeVar

from towline_containers import find_runtime
from towline_pilot import node, stranding
from towline_pilot.checks import run_checks
from towline_pilot.clocks.keeper import Clocks
from towline_pilot.clocks.locks import records_folder, restore_abandoned
from towline_pilot.conduct import Conduct, deadline_for
from towline_pilot.connection import BrokerError, Connection, UnreachableError
from towline_pilot.contact import Contact
from towline_pilot.desktop.rules import Rules
from towline_pilot.desktop.watch import watch_owner
from towline_pilot.doubts import Doubts
from towline_pilot.energy.meters import Meters
from towline_pilot.errands import Errands, Inbox
from towline_pilot.folders import remove_tree
from towline_pilot.gpus import find_gpus
from towline_pilot.holdings import Holdings
from towline_pilot.log import log
from towline_pilot.options import Options
from towline_pilot.preemption import watch_for_notice
from towline_pilot.processes import adopt_orphans, kill_children, wake_on
from towline_pilot.runner import Runner
from towline_pilot.spool import Spool
from towline_pilot.staging import Cache
from towline_pilot.surroundings import Surroundings
from towline_pilot.ways import Ways
from towline_wire.resources import Resources
from towline_wire.sync import SyncRequest

_TRANSFER_THREADS = 4
_GATHERING_SECONDS = 0.008

T = TypeVar("T")


class Agent:
    """It is the `Edge` of its conduct."""

    def __init__(self, options: Options, pilot_id: str, folder: str, lifeline: int) -> None:
        adopt_orphans()
        self._options = options
        self._folder = folder
        self._lifeline = lifeline
        deadline = deadline_for(options.walltime, time.monotonic())
        restore_abandoned(records_folder(os.environ))
        gpus = find_gpus(options.gpus, os.environ)
        runtime = find_runtime(os.environ, log)
        description = node.describe(options, folder, gpus, runtime)
        self._capacity = Resources(*description["resources"])
        self._holdings = Holdings(pilot_id, description, [gpu.id for gpu in gpus])
        self._selector = selectors.DefaultSelector()
        self._inbox = Inbox()
        self._ways = Ways(options)
        self._spool = Spool(options.spool or "", options.broker_id)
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
        doubts = Doubts()
        in_batch = doubts if options.batch else None
        uuids = {gpu.id: gpu.uuid for gpu in gpus if gpu.uuid}
        self._meters = Meters(self._holdings, uuids, os.environ)
        self._clocks = Clocks(self._inbox, uuids, folder, os.environ, allowed=options.gpu_clocks) if gpus else None
        self._runner = Runner(
            *(self._holdings, cache, self._selector, *transfers, folder, surroundings, in_batch, options.desktop),
            shares=self._meters.shares,
            clocks=self._clocks,
        )
        contact = Contact(time.monotonic(), random.Random())
        self._conduct = Conduct(options, self._holdings, self._runner, doubts, contact, self, deadline)

    def run(self) -> int:
        self._set_up()
        conduct = self._conduct
        while conduct.exit_status is None:
            now = time.monotonic()
            due = conduct.step(now)
            if self._runner.lines.are_long and due > now + _GATHERING_SECONDS:
                self._gather()
                continue
            for key, _ in self._selector.select(due - now):
                key.data()
        if self._clocks:
            self._clocks.close()
        kill_children()
        remove_tree(self._folder)
        return conduct.exit_status

    def send_sync(self, request: SyncRequest, timeout: float) -> None:
        self._syncs.run(
            lambda connection: connection.sync(request, timeout),
            lambda reply: self._conduct.on_reply(request, _expected(reply), time.monotonic()),
        )

    def park(self) -> None:
        self._parking.run(Connection.park, self._conduct.on_unparked)

    def take_up_spool(self) -> None:
        self._syncs.run(
            lambda _: stranding.take_up(self._spool, self._ways),
            lambda had_entries: self._conduct.on_unspooled(_expected(had_entries), time.monotonic()),
        )

    def spool_results(self) -> bool:
        uploads = list(self._runner.uploads.values())
        return stranding.leave_results(self._spool, self._holdings, uploads, self._options.token)

    def cached(self) -> dict[str, float]:
        return self._cache.bulky()

    def way(self) -> str:
        return str(self._ways.current)

    def explain(self, error: BrokerError) -> str:
        return str(error if isinstance(error, UnreachableError) else UnreachableError([(self._ways.current, error)]))

    def log(self, line: str) -> None:
        log(line)

    def _gather(self) -> None:
        """Taking in several reports at once costs half as much as waking for each."""
        time.sleep(_GATHERING_SECONDS)
        while events := self._selector.select(0):
            for key, _ in events:
                key.data()

    def _set_up(self) -> None:
        os.chdir(self._folder)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, self._capacity.cpus + 256), hard))
        gc.freeze()  # or each slot's first collection would copy all that it shares with us
        self._runner.fork_slots(self._capacity.cpus)
        signals = wake_on((signal.SIGTERM, signal.SIGINT), lambda number: None)
        for descriptor in (signals, self._lifeline):
            self._selector.register(descriptor, selectors.EVENT_READ, partial(self._on_signal, descriptor))
        self._selector.register(self._inbox, selectors.EVENT_READ, self._inbox.deliver)
        self._meters.start(self._inbox)
        if self._options.cloud:
            on_notice = partial(self._inbox.post, lambda _: self._conduct.on_notice(time.monotonic()), None)
            watch_for_notice(self._options.cloud, os.environ, on_notice)
        if self._options.desktop:
            rules = Rules(self._options.hours, self._options.idle_after, self._options.max_load)
            self._rest(watch_owner(rules, partial(self._inbox.post, self._rest)))

    def _rest(self, reason: str | Exception | None) -> None:
        if isinstance(reason, Exception):
            raise reason
        self._conduct.rest(reason)

    def _on_signal(self, descriptor: int) -> None:
        if not os.read(descriptor, 4096):
            self._selector.unregister(descriptor)
        self._conduct.on_signal(time.monotonic())


def _expected(outcome: T | Exception) -> T | BrokerError:
    if isinstance(outcome, Exception) and not isinstance(outcome, BrokerError):
        raise outcome
    return outcome
