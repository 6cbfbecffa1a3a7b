"""One seed: a storm in which anything may fail, and then a calm in which every task must end."""

import math
import tempfile
import traceback
from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from simulation import audit
from simulation.broker import BrokerProcess
from simulation.disk import the_disk
from simulation.faults import Faults
from simulation.fleet import Fleet
from simulation.network import Network
from simulation.oracle import Oracle
from simulation.standins import standing_in
from simulation.timeline import Timeline, ViolationError
from simulation.users import Users
from towline_broker import accounts
from towline_core.lifecycle import Cause, State

_CALM_SECONDS = 200.0


@dataclass
class Outcome:
    seed: int
    failure: str | None
    digest: str
    counts: Counter
    trace: list[str]

    def report(self, lines=60):
        """The end of the trace, and how to see all of it."""
        verdict = f"FAILED: {self.failure}" if self.failure else "holds"
        ending = f"seed {self.seed} {verdict}\ndigest {self.digest}\nreplay it with: make fault-seeds SEEDS={self.seed}"
        return "\n".join([*self.trace[-lines if lines else 0 :], ending])


def simulate(seed):
    timeline, failure = Timeline(seed), None
    with tempfile.TemporaryDirectory(prefix="towline-") as folder, standing_in(timeline):
        try:
            World(timeline, Path(folder)).run()
        except ViolationError as error:
            failure = str(error)
        except Exception:
            failure = traceback.format_exc()
        finally:
            trace, digest = list(timeline.trace), timeline.digest.hexdigest()
            for process in timeline.processes:
                timeline.current = process
                process.dispose()
    return Outcome(seed, failure, digest, +timeline.counts, trace)


class World:
    def __init__(self, timeline, folder):
        self.timeline, self.folder, self.disk = timeline, folder, the_disk()
        self.lease = timeline.chance.choice((4.0, 6.0))
        self.in_place = timeline.happens(0.06)  # seldom, as the broker waits long for such tasks
        self.callers = {}  # by token
        self.spooled_at = {}  # by pilot
        self._calm_at = math.inf
        self._is_over = False
        self.disk.wipe()
        self.network, self.oracle, self.users = Network(self), Oracle(self), Users(self)
        self.broker = timeline.current = BrokerProcess(self, 1_700_000_000.0)
        tokens = [self.broker.do(accounts.add_user, name, admin=name == "alice") for name in ("alice", "bob")]
        self.people = [self.broker.do(accounts.authenticate, token) for token in tokens]
        self.fleet = Fleet(self)

    @property
    def is_calm(self):
        return self.timeline.now >= self._calm_at

    def run(self):
        chance, later = self.timeline.chance, self.timeline.outside.soon
        self._calm_at = storm = chance.uniform(3, 9)
        for number in range(chance.choice((1, 2, 2, 3))):
            is_gang = number != 1 and chance.random() < 0.7
            later(partial(self.users.begin, self.users.submit, is_gang), chance.uniform(0, storm / 2) * bool(number))
        Faults(self).plan(storm)
        later(self.fleet.tend)
        later(self._see_to_the_end, storm)
        self.timeline.run_until(lambda: self._is_over)

    def lose_broker(self):
        self.broker.end()
        self.network.reset_all()
        chance = self.timeline.chance
        self.timeline.outside.soon(self._restart, chance.choice((0.3, 1.0, 3.5 * self.lease)) * chance.uniform(0.5, 1))

    def slots_of(self, grant):
        return [slot for pilot in self.fleet.pilots for slot in pilot.busy_slots if slot.run.task.grant == grant]

    def _restart(self):
        dead = self.timeline.current = self.broker
        dead.dispose()
        self.timeline.note("broker", "starts")
        self.oracle.tenures.note_restart()
        self.broker = BrokerProcess(self, dead.skew)

    def _see_to_the_end(self, has_fetched=False):
        oracle, users = self.oracle, self.users
        is_quiet = not users.busy and audit.is_quiet(self.disk)
        if is_quiet and has_fetched:
            self._is_over = True
            return oracle.at_the_end()
        if self.timeline.now > self._calm_at + _CALM_SECONDS:
            stuck = [f"{life} is {life.state.label}" for life in oracle.lives.values() if life.state < State.DONE]
            self.timeline.fail(
                f"{_CALM_SECONDS:g} s after the last fault, {', '.join(stuck) or 'a task is still lent'}"
            )
        for bundle in oracle.sizes if is_quiet else ():
            users.begin(users.fetch, bundle)
        held = {life.key[0]: life.is_poison for life in oracle.lives.values() if life.state == State.HELD}
        for bundle, is_poison in () if users.busy else held.items():
            users.begin(
                users.steer, Cause.CANCELLED if is_poison else Cause.RELEASED, bundle, range(oracle.sizes[bundle])
            )
        return self.timeline.outside.soon(partial(self._see_to_the_end, is_quiet), 0.25)
