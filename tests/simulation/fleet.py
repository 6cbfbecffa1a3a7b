"""Stands in for the batch system, and for people who start pilots by hand: it keeps the pool supplied."""

import math
from functools import partial

from simulation.pilot import PilotProcess
from towline_broker import accounts
from towline_broker.pilots import membership
from towline_broker.sites import allocations, management
from towline_core.site import Shape, SiteSpec
from towline_pilot.options import Options
from towline_wire.units import GB

_WALLTIME = 3600.0


class Fleet:
    def __init__(self, world):
        self._world, self._timeline, self._chance = world, world.timeline, world.timeline.chance
        self.nodes = self._chance.choice((0, 1, 1, 2, 2, 3))  # of each allocation
        self.pilots = []
        self.members = []  # of the present allocation
        self._by_hand = self._chance.randint(*{0: (2, 3), 1: (1, 2)}.get(self.nodes, (0, 1)))
        self._is_asking = False
        self._tag = None
        process, admin = world.broker, world.people[0]
        self._token = process.do(membership.issue_pilot_token, admin, [], True)
        world.callers[self._token] = process.do(accounts.authenticate, self._token)
        world.disk.rows("UPDATE token SET expires = NULL")  # a jump of a month would retire it
        self._spool = self._chance.choice((None, str(world.folder / "spool")))
        self._shape = Shape(2, _WALLTIME, 8 * GB, nodes=self.nodes or 1)
        spec = SiteSpec("cluster", "slurm", (self._shape,), share="trusted", spool=self._spool and "/spool")
        if self.nodes:
            self._site_id = process.do(management.save_site, process.broker, admin, spec, standing=True)

    @property
    def alive(self):
        return [pilot for pilot in self.pilots if pilot.is_alive]

    def tend(self):
        for _ in range(self._by_hand - sum(not pilot.options.batch for pilot in self.alive)):
            self._start(self._token, self._chance.randint(2, 3), self._walltime(None), batch=False)
        survivors = [pilot for pilot in self.members if pilot.is_alive]
        if self.nodes and not survivors and not self._is_asking:
            self._is_asking = True
            self._world.users.spawn(self._replace_allocation)
        elif 0 < len(survivors) < self.nodes and self._timeline.happens(0.7 if self._world.is_calm else 0.15):
            self.preempt()  # or no gang could run again
        self._timeline.outside.soon(self.tend, self._chance.uniform(0.3, 1.5))

    def preempt(self):
        """Slurm signals the deepest processes first, and kills whatever is left a little later."""
        grace = self._chance.choice((0.5, 5.0))
        for pilot in (pilot for pilot in self.members if pilot.is_alive):
            for slot in pilot.busy_slots:
                if not pilot.is_frozen and self._timeline.happens(0.5):
                    self._timeline.count("race: a task outlives its signal", pilot.name, str(slot.run))
                    slot.spoil()
            pilot.signal(self._chance.uniform(0, 0.05))
            self._timeline.outside.soon(partial(pilot.die, guarded=False), grace)

    def _replace_allocation(self):
        users, tag = self._world.users, self._tag
        if tag:
            self._world.oracle.tenures.ended |= {pilot.name for pilot in self.members}
            users.in_store(lambda tx, broker: allocations.record_end(tx, broker, tag, ""))
        walltime = self._walltime(_WALLTIME)

        def order(tx, broker):
            site = broker.sites.all(tx)[self._site_id]
            order = allocations.order_for(tx, site, allocations.record_wish(tx, site, self._shape, walltime, None))
            allocations.record_submission(tx, order.tag, order.tag)
            return order, accounts.authenticate(tx, order.token)

        placed, self._world.callers[placed.token] = users.in_store(order)
        self._tag, self._is_asking = placed.tag, False
        self.members = [self._start(placed.token, 2, walltime, batch=True) for _ in range(self.nodes)]

    def _walltime(self, usual):
        return self._chance.uniform(3, 10) if not self._world.is_calm and self._timeline.happens(0.15) else usual

    def _start(self, token, cpus, walltime, *, batch):
        options = Options(token=token, walltime=walltime, batch=batch, spool=self._spool if batch else None)
        options.desktop = options.self_test = False
        options.idle_timeout = self._chance.choice((3.0, math.inf, math.inf))
        options.orphan_timeout = (
            2 * self._world.lease if self._world.in_place or self._timeline.happens(0.5) else 7200.0
        )
        name = f"p{len(self.pilots) + 1}"
        self._timeline.note(name, f"starts with {cpus} CPUs" + " in a batch job" * batch)
        self.pilots.append(PilotProcess(self._world, name, cpus, options))
        return self.pilots[-1]
