"""What lies between the broker and those who call it. It loses, repeats, delays and so reorders their messages."""

import json
from functools import partial

from towline_pilot.connection import BrokerError, RefusedError, ride_out
from towline_wire import sync

_TRANSFER_TIMEOUT = 5.0


class Network:
    def __init__(self, world):
        self.trouble = {}  # each kind's probability, for each message
        self.cut_until = {}  # by process
        self._world, self._timeline = world, world.timeline
        self._open = {}  # for each connection to the present broker, how to reset it

    def ask(self, caller, handle, timeout):
        """Blocks the caller's thread. `handle` runs in the broker."""

        def arrange(resume):
            caller.after(timeout, partial(resume, (0, "timed out")))
            answer = partial(self._answer, caller, resume)
            self._carry(caller, "request", partial(self._arrive, handle, answer))
            if self._strikes("request repeated", caller):
                delay = self._timeline.chance.choice((0.01, 0.5, self._world.lease)) * self._timeline.chance.random()
                self._timeline.outside.soon(partial(self._arrive, handle, lambda *reply: None), delay)
            if self._strikes("connection reset", caller):
                caller.soon(partial(resume, (0, "connection reset")), self._timeline.chance.uniform(0, 0.03))

        status, content = caller.wait(arrange)
        if status != 200:
            raise (RefusedError if 400 <= status < 500 else BrokerError)(content)
        return content

    def reset_all(self):
        for answer in self._open:
            answer(0, "connection reset")
        self._open = {}

    def _arrive(self, handle, answer):
        broker = self._world.broker
        if not broker.is_alive:
            return answer(0, "connection refused")

        def respond(status, content):
            self._open.pop(answer, None)
            answer(status, content)

        self._open[answer] = None
        return broker.soon(partial(broker.serve, handle, respond))

    def _answer(self, caller, resume, status, content):
        self._carry(caller, "reply", partial(caller.soon, partial(resume, (status, content))))

    def _carry(self, caller, what, arrive):
        chance = self._timeline.chance
        if self._timeline.now < self.cut_until.get(caller, 0.0) or self._strikes(f"{what} lost", caller):
            return
        is_delayed = self._strikes(f"{what} delayed", caller)
        delay = chance.choice((0.5, 2 * self._world.lease)) * chance.random() if is_delayed else 0.0
        self._timeline.outside.soon(arrive, delay + chance.uniform(0.001, 0.01))

    def _strikes(self, kind, caller):
        strikes = self._timeline.happens(self.trouble.get(kind, 0.0))
        if strikes:
            self._timeline.count(kind, caller.name)
        return strikes


class Connection:
    """Stands in for the pilot's HTTP client. Where that takes its ways to the broker, this takes its process."""

    def __init__(self, process, token="", pilot_id=""):
        self._process, self._token, self._pilot_id = process, token, pilot_id
        self._world = process.world

    def sync(self, request, timeout):
        body = json.dumps(request).encode()
        request, oracle = json.loads(body), self._world.oracle
        self._process.timeline.digest.update(body)

        async def handle(broker):
            with oracle.tenures.syncing(request):
                reply = await broker.route(self._token, "POST", sync.SYNC_ROUTE, body)
            broker.timeline.digest.update(reply)
            oracle.after_sync(request, json.loads(reply))
            return reply

        return json.loads(self._world.network.ask(self._process, handle, timeout))

    def park(self):
        body = json.dumps({"pilot": self._pilot_id}).encode()
        return json.loads(self._ask(2 * sync.PARK_SECONDS, "POST", sync.WAKE_ROUTE, body))

    def greet(self):
        async def handle(broker):
            return b""

        self._world.network.ask(self._process, handle, _TRANSFER_TIMEOUT)

    def download(self, grant, digest, file, is_wanted):
        ride_out(lambda: file.write(self._blob("GET", grant, digest, b"")), is_wanted)

    def upload(self, grant, digest, file, size):
        file.seek(0)
        self._blob("PUT", grant, digest, file.read())

    def close(self):
        pass

    def _blob(self, method, grant, digest, body):
        address = {"pilot": self._pilot_id, "bundle": str(grant[0]), "index": str(grant[1]), "digest": digest}
        return self._ask(_TRANSFER_TIMEOUT, method, sync.BLOB_ROUTE, body, **address)

    def _ask(self, timeout, *request, **parameters):
        return self._world.network.ask(
            self._process, lambda broker: broker.route(self._token, *request, **parameters), timeout
        )
