"""One run: start everything, strike while the tasks flow, let them finish, and audit."""

import asyncio
import json
import random
import time
from collections import Counter
from dataclasses import dataclass

from chaos import audit
from chaos.cluster import PATIENCE, Cluster, Failure, until
from chaos.faults import BROKER_KILLS, Faults
from chaos.proxy import Proxy
from chaos.witness import Witness
from chaos.work import SAVING, Work

# Tickets for this share of the tasks are issued among the faults. The rest of the work outlasts the last of them.
_PACED = 0.85
# So often a fault does not wait for work to flow again after the one before.
_PILED_ON = 0.3
_MOST_LISTED = 20
# The short form leaves these to tests/e2e, since each start of a broker or a client takes seconds.
_COSTLY = (f"{BROKER_KILLS}, down for three leases", "TERM of the broker", "TERM of a client")


@dataclass(frozen=True)
class Form:
    tasks: int
    pilots: int
    lease: int
    rounds: int | None  # through the menu of faults; None for each kind once
    contests: int
    least_faults: int
    least_broker_kills: int


FULL = Form(tasks=20_000, pilots=4, lease=3, rounds=4, contests=3, least_faults=200, least_broker_kills=20)
SHORT = Form(tasks=500, pilots=3, lease=1, rounds=None, contests=1, least_faults=15, least_broker_kills=1)


class Run:
    def __init__(self, form, seed, folder):
        self._form, self._folder, self._random = form, folder, random.Random(seed)
        # The first comes before any other fault, so that a broker that takes late results fails for that reason.
        contested = [int(number * _PACED * form.tasks / form.contests) for number in range(form.contests)]
        self._work = Work(folder, form.tasks, contested, self._random)
        self._witness = Witness()
        self._released = 0
        self._helpers = set()

    async def go(self):
        """Gives the lines of its report, or raises `Failure`, in an exception group."""
        async with asyncio.TaskGroup() as self._group:
            proxy = Proxy(self._witness, self._spawn)
            self._cluster = Cluster(self._folder, self._work, proxy, self._form.lease, self._spawn)
            self._faults = Faults(self._cluster)
            try:
                return await self._conduct()
            finally:
                proxy.close()
                for helper in self._helpers:
                    helper.cancel()
                self._cluster.family.end_all()

    def _spawn(self, coroutine):
        helper = self._group.create_task(coroutine)
        self._helpers.add(helper)
        helper.add_done_callback(self._helpers.remove)
        return helper

    async def _conduct(self):
        cluster, began = self._cluster, time.monotonic()
        client = await cluster.start(self._form.pilots, cpus=2)
        self._spawn(self._watch())
        await self._strike()
        self._log("the last fault is over")
        await self._finish(client)
        self._log("the bundle is home")
        await cluster.broker_is_up()
        tasks = json.loads(await cluster.run("tasks", "1", "--json"))
        _insist(self._problems(tasks))
        await cluster.run("check")
        self._log("all is sound so far")
        await cluster.close()
        _insist(audit.tracebacks(cluster.logs()))
        return self._report(tasks, time.monotonic() - began)

    def _schedule(self):
        menu = self._faults.menu()
        if self._form.rounds:
            faults = [(name, strike) for name, times, strike in menu for _ in range(times * self._form.rounds)]
        else:
            shuffled = self._random.sample(menu, len(menu))
            faults = list({name: strike for name, _, strike in shuffled if name not in _COSTLY}.items())
        self._random.shuffle(faults)
        return faults

    async def _strike(self):
        work, schedule, contests = self._work, self._schedule(), list(self._work.contested)
        for step, (name, strike) in enumerate(schedule):
            if contests and work.issued >= contests[0]:
                self._log(f"task {contests[0]} is contested")
                await self._faults.contest(contests.pop(0))
            tickets = max(1, int(_PACED * work.count - work.issued) // (len(schedule) - step))
            work.issue(tickets)
            chance = random.Random(self._random.random())
            if chance.random() > _PILED_ON:
                await self._flow_until(chance.random() * tickets)
            self._log(f"{step + 1} of {len(schedule)}: {name}")
            await strike(name, chance)
        for index in contests:
            await self._faults.contest(index)
        await self._flow_until(0)
        self._cluster.proxy.traps.clear()
        await asyncio.gather(*self._faults.recoveries)
        if work.issued + len(work.contested) >= work.count:
            raise Failure("the work may have run out before the last fault")

    async def _flow_until(self, tickets_left):
        await until(lambda: self._work.tickets_left <= tickets_left, "tasks to run", 0.01)

    async def _finish(self, client):
        for index in SAVING:
            self._work.let_go(index)
        size, grew_at = 0, time.monotonic()
        while not client.done():
            self._work.issue(max(0, 4000 - self._work.tickets_left))
            if size < (size := (self._work.folder / "job.log").stat().st_size):
                grew_at = time.monotonic()
            if time.monotonic() - grew_at > PATIENCE:
                raise Failure(f"the bundle is stuck: {await self._cluster.call('GET', 'bundles/1/why')}")
            await asyncio.sleep(0.2)

    async def _watch(self):
        """Stop at the first traceback. A task that was on one dying pilot after another is held, and we release it."""
        while True:
            _insist(audit.tracebacks(self._cluster.logs()))
            status = await self._cluster.call("GET", "bundles/1")
            if status and "held" in status["states"]:
                self._log(f"releasing: {await self._cluster.call('GET', 'bundles/1/why')}")
                self._released += await self._cluster.call("POST", "bundles/1/actions/release") or 0
            await asyncio.sleep(1)

    def _log(self, line):
        with (self._folder / "schedule.log").open("a") as log:
            print(time.strftime("%T"), line, file=log)

    def _problems(self, tasks):
        work, form = self._work, self._form
        yield from audit.wrong_endings(work, self._witness, tasks)
        for index in range(work.count):
            yield from audit.wrong_files(work, self._witness, index)
        yield from audit.lost_checkpoints(work)
        yield from audit.stray_files(work)
        yield from audit.wrong_history(work)
        if self._faults.landed.total() < form.least_faults or self._broker_kills < form.least_broker_kills:
            yield f"too few faults landed: {dict(self._faults.landed)}"

    @property
    def _broker_kills(self):
        return sum(times for name, times in self._faults.landed.items() if name.startswith(BROKER_KILLS))

    def _report(self, tasks, seconds):
        landed, states = self._faults.landed, Counter(task["state"] for task in tasks)
        starts = Counter(mark.split()[0] for mark in self._work.executions())
        resumed = sum(step > 0 for index in SAVING for step in self._work.resumptions(index))
        return [
            *(f"{times:6}  {name}" for name, times in sorted(landed.items())),
            f"{landed.total():6}  faults in {seconds:.0f} s, {self._broker_kills} of them KILLs of the broker",
            "",
            f"{len(tasks):6}  tasks: {states['done']} done, and {states['failed']} failed by design",
            f"{sum(times > 1 for times in starts.values()):6}  ran more than once, in {starts.total()} starts in all",
            f"{len(self._witness.late):6}  results came after their task had been granted again, and none counted",
            f"{resumed:6}  attempts began from a checkpoint, and none was torn",
            f"{self._released:6}  were held for being on pilots that died, and released",
            "",
            "No task was lost, no second result accepted, no output wrong and no process left. The store is sound.",
        ]


def _insist(problems):
    if problems := list(problems):
        more = [f"and {len(problems) - _MOST_LISTED} more"] if len(problems) > _MOST_LISTED else []
        raise Failure("\n".join([*problems[:_MOST_LISTED], *more]))
