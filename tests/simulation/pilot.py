"""A pilot's process, and its guardian. The decisions are the real ones: this takes the place of `Agent` alone."""

import base64
import contextlib
import io
import json
import math
import os
from functools import partial
from pathlib import Path

from simulation.network import Connection
from simulation.slots import Slot
from simulation.timeline import Process
from towline_pilot import homecoming, stranding
from towline_pilot.conduct import Conduct, deadline_for
from towline_pilot.connection import BrokerError, RefusedError
from towline_pilot.contact import Contact
from towline_pilot.doubts import Doubts
from towline_pilot.holdings import Holdings, last_word
from towline_pilot.runner import Runner
from towline_pilot.spool import RECORD, Spool
from towline_pilot.staging import NOTHING_STAGED
from towline_wire.units import GB


class PilotProcess(Process):
    def __init__(self, world, name, cpus, options):
        super().__init__(world.timeline, name)
        self.world, self.cpus, self.options = world, cpus, options
        self.slots = []
        self.owes = set()  # the grants that it has started, and whose results the broker has not acknowledged
        self.was_signalled = False
        description = {"host": name, "account": "nobody", "resources": [cpus, 8 * GB, 100 * GB, 0], "mpi": True}
        description |= {"walltime": options.walltime, "containers": False, "attributes": {}, "expressions": {}}
        self.holdings = Holdings(name, description | {"checks": {}, "orphan_timeout": options.orphan_timeout}, [])
        self._connection = Connection(self, options.token, name)
        self._spool = Spool(options.spool or "", "broker")
        self._step_at, self._is_stepping = math.inf, False
        doubts, now = Doubts(), self.monotonic()
        in_batch = doubts if options.batch else None
        self.runner = Runner(self.holdings, self, self, self, self, str(world.folder), self, in_batch, False)
        contact, deadline = Contact(now, self.timeline.chance), deadline_for(options.walltime, now)
        self.conduct = Conduct(options, self.holdings, self.runner, doubts, contact, self, deadline)
        self._step_soon()

    @property
    def busy_slots(self):
        return [slot for slot in self.slots if slot.run]

    def happen(self, event, delay=0.0):
        """As in the real loop, everything that is ready is taken in before the next step."""
        self.soon(lambda: (event(), self._step_soon()), delay)

    def signal(self, delay=0.0):
        self.was_signalled = self.options.batch
        self.happen(lambda: self.conduct.on_signal(self.monotonic()), delay)

    def die(self, *, guarded):
        """`guarded`: its guardian lives to tell the broker."""
        if not self.is_alive:
            return
        self.end()
        for slot in self.busy_slots:
            slot.abandon()
        if guarded and not (self.options.spool and self._spool.holds(self.name)):
            guardian = Process(self.timeline, self.name)
            guardian.world = self.world
            guardian.spawn(partial(self._say_last_word, guardian))

    def _say_last_word(self, guardian):
        with contextlib.suppress(BrokerError):
            Connection(guardian, self.options.token, self.name).sync(last_word(self.name), 3.0)

    def _step_soon(self):
        if not self._is_stepping:
            self._is_stepping = True
            self.soon(self._step)

    def _step(self):
        self._is_stepping, now = False, self.monotonic()
        due = self.conduct.step(now) if self.conduct.exit_status is None else now
        if self.conduct.exit_status is not None:
            self.timeline.note(self.name, f"exits with {self.conduct.exit_status}")
            self.die(guarded=self.conduct.exit_status != 0)
        elif not now < self._step_at <= due:
            self._step_at = due
            self.after(max(0.0, due - now) + 1e-6, self._step_soon)

    # The `Edge` of its conduct

    def send_sync(self, request, timeout):
        def take(reply):
            self.conduct.on_reply(request, reply, self.monotonic())
            self.world.oracle.after_reply(self, request, reply)

        self.run(lambda connection: connection.sync(request, timeout), take)

    def park(self):
        self.run(Connection.park, self.conduct.on_unparked)

    def take_up_spool(self):
        self.run(self._empty_spool, lambda had_entries: self.conduct.on_unspooled(had_entries, self.monotonic()))

    def spool_results(self):
        is_safe = stranding.leave_results(
            self._spool, self.holdings, [*self.runner.uploads.values()], self.options.token
        )
        if self._spool.holds(self.name):
            self.world.spooled_at[self.name] = self.timeline.now
            self.timeline.count("results spooled", self.name)
        return is_safe

    def cached(self):
        return {}

    def way(self):
        return "the broker"

    def explain(self, error):
        return str(error)

    def log(self, line):
        self.timeline.note(self.name, line.replace(self._spool.folder, "the spool"))

    def _empty_spool(self, connection):
        entries = self._spool.entries()
        for entry in filter(os.path.exists, entries):
            record = json.loads(Path(entry, RECORD).read_bytes())
            written_at = self.monotonic() - (self.timeline.now - self.world.spooled_at[record["pilot"]])
            with contextlib.suppress(homecoming._LeftBehindError):
                with contextlib.suppress(RefusedError):
                    homecoming._deliver(entry, record, written_at, self)
                    self.timeline.count("spool brought home", self.name)
                self._spool.remove(entry)
        return bool(entries)

    # Its runner's errands, selector, slots, cache and surroundings

    environment = None

    def run(self, errand, then):
        def work():
            try:
                outcome = errand(self._connection)
            except BrokerError as error:
                outcome = error
            self.happen(partial(then, outcome))

        self.spawn(work)

    def register(self, slot, events, on_readable):
        slot.on_readable = on_readable

    def unregister(self, slot):
        self.slots.remove(slot)

    def fork_slot(self):
        self.slots.append(Slot(self))
        return self.slots[-1]

    def stage(self, task, connection):
        def content(payload):
            file = io.BytesIO(base64.b64decode(payload.get("data", "")))
            if "digest" in payload:
                connection.download(task.grant, payload["digest"], file, lambda: not task.stopping)
            return file.getvalue()

        inputs, states = ([content(each) for each in task.command.get(key, ())] for key in ("inputs", "checkpoint"))
        return NOTHING_STAGED._replace(inputs=inputs, checkpoint=states)

    def release(self, task):
        pass
