"""The faults. Each strikes, and leaves the recovery to go on while the next one does."""

import asyncio
import signal
from collections import Counter
from functools import partial

from chaos import processes, proxy
from chaos.cluster import Failure, until

BROKER_KILLS = "KILL of the broker"
VOIDED_RESULT = "ended with the result of a voided grant"


class Faults:
    def __init__(self, cluster):
        self.landed = Counter()
        self.recoveries = []
        self._cluster, self._proxy, self._witness = cluster, cluster.proxy, cluster.proxy.witness
        self._lease = cluster.lease

    def menu(self):
        """Each fault's name, how often it comes in a round, and how it is done."""
        kill, term = signal.SIGKILL, signal.SIGTERM
        return [
            (BROKER_KILLS, 4, partial(self._end_broker, kill, 0)),
            (f"{BROKER_KILLS}, down for three leases", 1, partial(self._end_broker, kill, 3 * self._lease)),
            (f"{BROKER_KILLS}, before its reply to a result", 1, self._trap("result", self._kill_before_reply)),
            (f"{BROKER_KILLS}, in an upload", 1, self._trap("upload", self._kill_in_upload)),
            ("TERM of the broker", 1, partial(self._end_broker, term, 0)),
            ("STOP of the broker, for longer than a lease", 1, self._pause_broker),
            ("KILL of a guardian", 2, partial(self._end_node, kill, lambda node: [node.guardian.pid])),
            ("KILL of a pilot", 2, partial(self._end_node, kill, lambda node: node.generation(0))),
            ("KILL of a pilot and its guardian", 1, partial(self._end_node, kill, _pilot_and_guardian)),
            ("KILL of a whole node", 2, self._kill_node),
            ("KILL of a slot", 3, self._kill_slot),
            ("TERM of a pilot", 2, partial(self._end_node, term, lambda node: [node.guardian.pid])),
            ("STOP of a node, briefly", 2, partial(self._pause_node, _frozen_node, self._a_moment)),
            ("STOP of a node, until its lease is out", 1, partial(self._pause_node, _frozen_node, self._a_lease)),
            ("STOP of a pilot, until its lease is out", 1, partial(self._pause_node, _frozen_pilot, self._a_lease)),
            ("A node cut off, until its lease is out", 1, self._cut_off),
            ("KILL of a client", 2, partial(self._end_client, kill)),
            ("KILL of the clients, before their receipt", 2, self._trap("receipt", self._kill_before_receipt)),
            ("TERM of a client", 1, partial(self._end_client, term)),
            ("STOP of a client", 1, self._pause_client),
            *self._meddling("A request dropped", proxy.drop_request, "result", "upload", "receipt"),
            *self._meddling("A reply dropped", proxy.drop_reply, "result", "result", "upload", "receipt"),
            *self._meddling("A request cut midway", proxy.cut_request, "result", "upload", "upload"),
            *self._meddling("A reply cut midway", proxy.cut_reply, "result", "download", "download", "page"),
            *self._meddling("An exchange delayed", proxy.delay, "result", "result", "upload", "receipt"),
            *self._meddling("A request repeated", proxy.repeat, "result", "result", "upload", "receipt"),
            *self._meddling("A request overtaken", proxy.reorder, "result", "result", "upload", "receipt"),
        ]

    async def contest(self, index):
        """A pilot that was given up returns with a task's result while another runs it. That must change nothing."""
        route = f"bundles/1/needs?index={index}"
        while await self._cluster.call("PATCH", route, {"priority": 1}) is None:
            await self._cluster.broker_is_up()
        while not await self._send_late_result(index):
            pass
        self.landed["A late result, while another pilot runs the task"] += 1
        await self._unended(index)
        self._cluster.work.let_go(index)

    async def _send_late_result(self, index):
        """False if the pilot had no result, having lost the task just before it was cut off."""
        node, witness = await self._runner_of(index), self._witness
        node.is_struck = True
        self._proxy.cut_off.add(node.name)
        permission = self._cluster.work.let_go(index, node.name)
        await self._runner_of(index, besides=node)
        permission.unlink()
        offered = {key for key, mark in witness.marks.items() if key[0] == index and node.name in mark.split()}
        self._proxy.cut_off.remove(node.name)
        await until(lambda: offered <= witness.answered[node.name], "the broker to answer a late result")
        node.is_struck = False
        return bool(offered)

    async def _unended(self, index):
        """A contested task, as the broker lists it."""
        (task,) = await until(lambda: self._cluster.call("GET", f"bundles/1/tasks?first={index}&limit=1"), "a task")
        if task["state"] == "done":
            path = self._cluster.work.folder / f"{index}.result"
            await until(path.exists, "the late result to come home")
            ran = f"it is recorded as attempt {task['attempts']} on {task['host']}"
            raise Failure(f"task {index} {VOIDED_RESULT}: {ran}, and its output is marked `{path.read_text().strip()}`")
        return task

    async def _runner_of(self, index, besides=None):
        work = self._cluster.work

        async def find():
            task = await self._unended(index)
            if task["state"] == "queued" and not work.tickets_left:
                work.issue(1)  # to make room for it
            node = self._cluster.nodes.get(task["host"]) if task["state"] == "running" else None
            return node if node and node is not besides and (besides or not node.is_struck) else None

        return await until(find, f"a pilot to run task {index}")

    def _meddling(self, name, meddle, *kinds):
        return [(name, 1, self._trap(kind, meddle)) for kind in kinds]

    def _trap(self, kind, meddle):
        async def lay(name, random):
            def spring(exchange):
                self.landed[name] += 1
                return meddle(exchange, random)

            self._proxy.traps.append((kind, spring))

        return lay

    def _note(self, name, recovery=None):
        self.landed[name] += 1
        if recovery:
            self.recoveries.append(self._cluster.spawn(recovery))

    async def _end_broker(self, number, downtime, name, random):
        await self._cluster.broker_is_up()
        self._cluster.end_broker(number, downtime)
        self._note(name)

    async def _kill_before_reply(self, exchange, random):
        try:
            await exchange.ask()
        finally:
            self._cluster.end_broker(signal.SIGKILL, 0)
        exchange.hang_up()

    async def _kill_in_upload(self, exchange, random):
        await proxy.cut_request(exchange, random, partial(self._cluster.end_broker, signal.SIGKILL, 0))

    async def _kill_before_receipt(self, exchange, random):
        """They have written files and log entries, and the broker never hears of it."""
        self._cluster.end_clients(signal.SIGKILL, self._cluster.clients())
        exchange.hang_up()

    async def _pause_broker(self, name, random):
        await self._cluster.broker_is_up()
        self._note(name, _resume(processes.freeze(self._cluster.broker.pid), asyncio.sleep(1.5 * self._lease)))

    async def _end_client(self, number, name, random):
        self._cluster.end_clients(number, [random.choice(self._cluster.clients())])
        self._note(name)

    async def _pause_client(self, name, random):
        stopped = processes.freeze(random.choice(self._cluster.clients()))
        self._note(name, _resume(stopped, asyncio.sleep(random.uniform(0.2, 1.5) * self._lease)))

    async def _busy_node(self, random):
        """One that is running a task, and that no other fault has."""

        def candidates():
            free = (node for node in self._cluster.nodes.values() if not node.is_struck)
            return [node for node in free if len(processes.generations(node.guardian.pid)) > 2]

        node = random.choice(await until(candidates, "a pilot that runs a task"))
        node.is_struck = True
        return node

    async def _end_node(self, number, victims, name, random):
        node = await self._busy_node(random)
        node.is_doomed = True
        processes.send(number, *victims(node))
        self._note(name)

    async def _kill_node(self, name, random):
        """As its power goes. Nothing of Towline is left to clean up, so a process that one sweep misses is ours."""
        node = await self._busy_node(random)
        node.is_doomed = True
        victims = _frozen_node(node)
        while victims:
            processes.send(signal.SIGKILL, *victims)
            victims = node.leftovers()
        self._note(name)

    async def _kill_slot(self, name, random):
        node = await self._busy_node(random)
        slot, *orphans = processes.freeze(random.choice(node.generation(1)))
        processes.send(signal.SIGKILL, slot)
        processes.send(signal.SIGCONT, *orphans)
        swept = until(lambda: not any(map(processes.is_alive, orphans)), f"{node.name} to end a dead slot's task")
        self._note(name, _release(node, swept))

    async def _pause_node(self, freeze, span, name, random):
        node = await self._busy_node(random)
        self._note(name, _release(node, _resume(freeze(node), span(node, random))))

    async def _cut_off(self, name, random):
        async def mend():
            await self._a_lease(node, random)
            self._proxy.cut_off.remove(node.name)

        node = await self._busy_node(random)
        self._proxy.cut_off.add(node.name)
        self._note(name, _release(node, mend()))

    async def _a_moment(self, node, random):
        await asyncio.sleep(random.uniform(0.05, 0.6) * self._lease)

    async def _a_lease(self, node, random):
        async def is_given_up():
            pilots = await self._cluster.call("GET", "pilots")
            return pilots is not None and all(pilot["host"] != node.name for pilot in pilots)

        await until(is_given_up, f"the lease of {node.name} to run out", 0.25)
        await asyncio.sleep(random.uniform(0, 0.5) * self._lease)


def _pilot_and_guardian(node):
    victims = [node.guardian.pid, *node.generation(0)]
    processes.send(signal.SIGSTOP, *victims)  # so that neither sees the other go
    return victims


def _frozen_node(node):
    return processes.freeze(node.guardian.pid)


def _frozen_pilot(node):
    pilot = node.generation(0)
    processes.send(signal.SIGSTOP, *pilot)
    return pilot


async def _resume(stopped, pause):
    await pause
    processes.send(signal.SIGCONT, *stopped)


async def _release(node, recovery):
    await recovery
    node.is_struck = False
