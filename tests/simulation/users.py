"""People who submit and steer tasks and fetch their outputs, through the same bad network as the pilots."""

import contextlib
import hashlib

from simulation.timeline import Process
from towline_broker.tasks import control, deliveries, submission
from towline_core.lifecycle import Cause
from towline_pilot.connection import BrokerError, RefusedError

_SECONDS = {"tiny": (0.005, 0.1), "short": (0.2, 1.5), "long": (1.1, 6.0)}
_INPUT = b"an input"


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

    def submit(self, may_span_nodes):
        chance = self._chance
        kind, key = chance.choice(list(_SECONDS)), chance.randbytes(4).hex()
        size = chance.randint(4, 12) if kind == "tiny" else chance.randint(1, 4)
        plan = {"seconds": _SECONDS[kind], "fails": chance.choice((0, 0, 0.3, 0.8))}
        plan["outputs"] = chance.choice((None, None, "own", "alike"))
        plan["max_retries"] = chance.randint(0, 2)
        needs = {"max_retries": plan["max_retries"], "cpus": chance.choice((1, 1, 1, 2))}
        if may_span_nodes:
            needs, size = needs | {"cpus": 1, "mpi_ranks": chance.randint(3, 2 * self._world.fleet.nodes)}, min(size, 3)
        inputs = [{"digest": hashlib.sha256(_INPUT).hexdigest()}] * (chance.random() < 0.2)
        template = {"command": {"plan": plan, "inputs": inputs}, "needs": needs, "delivery": {"stdout": "out"}}
        self.timeline.note(self.name, f"submit {size} {kind} tasks: {needs} {plan}")
        bundle = self._send(chance.choice(self._world.people), key, size, template)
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
            self.steer(undoing, bundle, indexes)

    def fetch(self, bundle):
        page = self.in_store(lambda tx, broker: deliveries.next_page(tx, broker, bundle, 0, again=False))
        self._world.oracle.note_deliveries(bundle, page)
        self.in_store(lambda tx, broker: deliveries.acknowledge(tx, bundle, [entry["id"] for entry in page]))

    def _send(self, caller, key, size, template):
        def add(tx, broker):
            draft = submission.find_draft(tx, caller, key)
            wanted = [each["digest"] for each in template["command"]["inputs"]]
            for digest in submission.claim_inputs(tx, broker, draft, wanted):
                broker.blobs.record(tx, caller.user_id, digest, len(_INPUT), _INPUT)
            submission.add_tasks(tx, broker, draft, [{"first": 0, "size": size, "rows": None, "template": template}])

        self.in_store(lambda tx, broker: submission.open_draft(tx, caller, key, None, None))
        self.in_store(add)
        return self.in_store(lambda tx, broker: submission.publish(tx, broker, caller, key, size, {}))

    def in_store(self, job):
        return self._insist(lambda process: process.store.run(job, process.broker))

    def _insist(self, handle):
        while True:
            with contextlib.suppress(BrokerError):
                try:
                    return self._world.network.ask(self, handle, 1.5)
                except RefusedError as error:
                    self.timeline.fail(f"a user was refused: {error}")
            self.sleep(0.3)
