"""People who submit and steer tasks and fetch their outputs, through the same bad network as the pilots."""

import contextlib
from types import SimpleNamespace

from simulation.bundles import INPUT, draw_bundle
from simulation.timeline import Process
from towline_broker.tasks import control, deliveries, submission
from towline_core.lifecycle import Cause
from towline_pilot.connection import BrokerError, RefusedError


class Users(Process):
    def __init__(self, world):
        super().__init__(world.timeline, "users")
        self.busy = 0  # threads that have yet to be answered
        self._world, self._chance = world, world.timeline.chance

    def begin(self, work, *args):
        def thread():
            work(*args)
            self.busy -= 1

        self.busy += 1
        self.spawn(thread)

    def submit(self, is_gang):
        size, template = draw_bundle(self._chance, max(1, self._world.fleet.nodes * is_gang), self._world.in_place)
        self.timeline.note(self.name, f"submit {size} tasks: {template['needs']} {template['command']['plan']}")
        with contextlib.suppress(RefusedError):  # a jump of the clock has made its draft look abandoned
            bundle = self._send(
                self._chance.choice(self._world.people), self._chance.randbytes(4).hex(), size, template
            )
            self.timeline.note(self.name, f"have bundle {bundle}")
            self._world.oracle.note_submission(bundle, size)

    def steer(self, cause, bundle, indexes):
        """Without a cause, it is an edit."""
        changes = {"priority": self._chance.randint(0, 3)}

        async def handle(process):
            with self._world.oracle.steering(cause, bundle, indexes):
                if cause:
                    return await control.move_tasks(process.broker, bundle, indexes, cause, "alice")
                return await control.edit_tasks(process.broker, bundle, indexes, changes)

        what = cause.name.lower() if cause else "edited"
        self.timeline.count(f"user: {what}", self.name, f"{bundle}.{indexes[0]}-{indexes[-1]}")
        self._insist(handle)

    def steer_at_random(self, sizes):
        chance = self._chance
        bundle = chance.choice(list(sizes))
        first = chance.randrange(sizes[bundle])
        indexes = chance.choice((range(sizes[bundle]), range(first, first + 1)))
        cause, undoing = chance.choice(
            [(Cause.HELD, Cause.RELEASED), (Cause.CANCELLED, Cause.RETRIED), (Cause.RETRIED, None), (None, None)]
        )
        self.steer(cause, bundle, indexes)
        if undoing and chance.random() < 0.8:
            self.sleep(chance.choice((0.0, 0.1, 2.0)) * chance.random())
            if undoing == Cause.RETRIED and chance.random() < 0.4:
                self._discard_checkpoints(bundle, indexes)
            self.steer(undoing, bundle, indexes)

    def fetch(self, bundle):
        page = self.in_store(lambda tx, broker: deliveries.next_page(tx, broker, bundle, 0, again=False))
        self.timeline.note(self.name, f"fetch {len(page)} results of bundle {bundle}")
        self._world.oracle.note_deliveries(bundle, page)
        self.in_store(lambda tx, broker: deliveries.acknowledge(tx, bundle, [entry["id"] for entry in page]))

    def _discard_checkpoints(self, number, indexes):
        def record(tx):
            tx.db.exec_driver_sql("INSERT INTO journal VALUES ('discard', ?, ?, ?, 0, 0)", entry)

        entry = number, indexes.start, indexes.stop
        ((owner,),) = self._world.disk.rows("SELECT owner_id FROM bundle WHERE id = ?", number)
        bundle = SimpleNamespace(id=number, owner_id=owner)
        self.timeline.count("user: discarded checkpoints", self.name, f"{number}.{indexes[0]}-{indexes[-1]}")
        self._insist(lambda process: control.discard_checkpoints(process.broker, bundle, indexes, record))

    def _send(self, caller, key, size, template):
        def add(tx, broker):
            draft = submission.find_draft(tx, caller, key)
            wanted = [each["digest"] for each in template["command"]["inputs"]]
            for digest in submission.claim_inputs(tx, broker, draft, wanted):
                broker.blobs.record(tx, caller.user_id, digest, len(INPUT), INPUT)
            submission.add_tasks(tx, broker, draft, [{"first": 0, "size": size, "rows": None, "template": template}])

        self.in_store(lambda tx, broker: submission.open_draft(tx, caller, key, None, None))
        self.in_store(add)
        return self.in_store(lambda tx, broker: submission.publish(tx, broker, caller, key, size, {}))

    def in_store(self, job):
        return self._insist(lambda process: process.store.run(job, process.broker))

    def _insist(self, handle):
        while True:
            try:
                return self._world.network.ask(self, handle, 1.5)
            except RefusedError:
                raise
            except BrokerError:
                self.sleep(0.3)
