"""The simulated sites: allocations that queue, start, stage data and die, and the provisioner's steps for them."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from random import Random
from types import SimpleNamespace
from typing import Any

from towline_broker.lifetimes.estimates import Fetch
from towline_broker.scheduling.demand import Queue
from towline_broker.scheduling.pool import Pool, Session
from towline_broker.simulator.backlog import Backlog
from towline_broker.simulator.chance import stream
from towline_broker.simulator.records import Agenda, Allocation, Pilot
from towline_broker.simulator.scenario import EVERYONE, Site
from towline_broker.simulator.work import LEAVING_SECONDS
from towline_broker.sites.decisions import all_rooms, next_wishes, surplus
from towline_broker.sites.provisioner import Room
from towline_broker.sites.registry import KnownSite
from towline_broker.sites.situation import SPENDING_SECONDS, Situation, cost
from towline_core.site import Shape

_HEALTHY: Any = SimpleNamespace(setbacks={}, outage=None, needs_login=False)
# No batch system starts a job at once.
_SHORTEST_WAIT = 1.0


class Fleet:
    def __init__(self, sites: Sequence[Site], seed: int, agenda: Agenda, pool: Pool, backlog: Backlog) -> None:
        self._seed, self._agenda, self._pool, self._backlog = seed, agenda, pool, backlog
        self.sites = dict(enumerate(sites, 1))
        self.known = {site_id: _known(site_id, site) for site_id, site in self.sites.items()}
        self.allocations: list[Allocation] = []
        self.open: dict[int, Allocation] = {}
        self.pilots: dict[int, Pilot] = {}  # by their sessions' ids
        self.fetches: defaultdict[tuple[int, Shape], list[Fetch]] = defaultdict(list)
        self.joined_at = 0.0  # when pilots last came
        self._counts: Counter[tuple[str, int]] = Counter()

    def provision(self, read_queue: Callable[[], Queue]) -> None:
        """Sites take turns, an allocation at a time, as their drivers do."""
        asking = list(self.known.values())
        while asking:
            asking = [site for site in asking if self._step(site, read_queue)]

    def stage(self, pilot: Pilot, keys: Sequence[str]) -> float:
        """When the pilot will have that data."""
        now = self._agenda.now
        for key in keys:
            if key not in pilot.staged_at:
                pilot.staged_at[key] = now + pilot.allocation.staging
                self._agenda.add(pilot.staged_at[key], self._note_staged, pilot, key)
        return max([now, *(pilot.staged_at[key] for key in keys)])

    def note_idleness(self) -> None:
        """An allocation's pilots stay while any of them has work, or is being emptied for some."""
        for allocation in self.open.values():
            if not allocation.members:
                continue
            is_gathering = allocation.pilots > 1 and any(each.session.draining_for for each in allocation.members)
            if is_gathering or any(each.attempts for each in allocation.members):
                allocation.idle_since = None
            elif allocation.idle_since is None:
                now = allocation.idle_since = self._agenda.now
                self._agenda.add(now + allocation.site.spec.idle_timeout, self._leave_if_idle, allocation, now)

    def end(self, allocation: Allocation, died: bool = False) -> bool:
        if allocation.ended is not None:
            return False
        allocation.state, allocation.ended, allocation.died = "ended", self._agenda.now, died
        del self.open[allocation.id]
        for pilot in allocation.members:
            while pilot.attempts:
                self._backlog.interrupt(pilot.attempts[0])
        for pilot in allocation.members:
            self._pool.remove(pilot.session)
            self._backlog.freed.pop(pilot, None)
            del self.pilots[pilot.session.id]
        return True

    def _step(self, site: KnownSite, read_queue: Callable[[], Queue]) -> bool:
        """Says whether it asked for an allocation."""
        its_own = self._open_at(site)
        may_ask = len(its_own) < site.spec.max_allocations and self._backlog.has_ready
        if not (may_ask or any(each.state == "pending" for each in its_own)):
            return False
        queue = read_queue()
        for allocation in surplus(site, its_own, queue, self._pool, self._rooms, self._agenda.now):
            self.end(allocation)
        here = self.situation(site)
        found = next_wishes(here, self.known.values(), self.situation, queue, self._pool, self._rooms)
        if found:
            self._submit(site, found[0].shape, here.walltime(found[0].shape))
        return bool(found)

    def _open_at(self, site: KnownSite) -> list[Any]:
        return [each for each in self.open.values() if each.site_id == site.id]

    def _rooms(self) -> list[Room]:
        return all_rooms(self._pool, math.inf, self.known, self.open.values(), self._agenda.now)

    def situation(self, site: KnownSite) -> Situation:
        now = self._agenda.now
        billed = (each for each in self.allocations if each.site_id == site.id) if site.spec.max_spend else ()
        spent = sum(_cost(each) for each in billed if (each.ended or now) > now - SPENDING_SECONDS)
        return Situation(site, _HEALTHY, self._open_at(site), spent, now)

    def _next_stream(self, kind: str, site_id: int) -> Random:
        """Under every policy, a site's nth allocation waits as long, and the nth that starts lives as long."""
        self._counts[kind, site_id] += 1
        return stream(self._seed, self.sites[site_id].spec.name, kind, self._counts[kind, site_id])

    def _submit(self, known: KnownSite, shape: Shape, walltime: float) -> None:
        site, now = self.sites[known.id], self._agenda.now
        allocation = Allocation(len(self.allocations) + 1, known.id, shape.to_dict(), walltime, now, site, shape)
        self.allocations.append(allocation)
        self.open[allocation.id] = allocation
        wait = max(site.really.queue_wait.draw(self._next_stream("wait", known.id)), _SHORTEST_WAIT)
        self._agenda.add(max(now + wait, shape.reservation_start or 0.0), self._start, allocation)

    def _start(self, allocation: Allocation) -> bool:
        if allocation.ended is not None:
            return False
        really, now = allocation.site.really, self._agenda.now
        random = self._next_stream("life", allocation.site_id)
        allocation.state, allocation.started, allocation.staging = "running", now, really.staging.draw(random)
        time_left = allocation.walltime - min(LEAVING_SECONDS, allocation.walltime / 20)
        life = really.lifetime.draw(random) if really.lifetime else math.inf
        self._agenda.add(now + min(life, time_left), self.end, allocation, life < time_left)
        allocation.members = [self._join(allocation, time_left) for _ in range(allocation.asked.nodes)]
        allocation.pilots, self.joined_at = len(allocation.members), now
        return True

    def _join(self, allocation: Allocation, time_left: float) -> Pilot:
        self._counts["pilot", 0] += 1
        number = self._counts["pilot", 0]
        session = Session(
            *(number, f"pilot{number}", 0, 0, f"node{number}"),
            offer=self.known[allocation.site_id].offers[allocation.asked],
            site_id=allocation.site_id,
            allocation_id=allocation.id,
            first_time_left=time_left,
            deadline=self._agenda.now + time_left,
            working=True,
            parked=True,
        )
        self._pool.add(session)
        pilot = self.pilots[number] = Pilot(session, allocation)
        self._backlog.freed[pilot] = None
        return pilot

    def _note_staged(self, pilot: Pilot, key: str) -> bool:
        allocation = pilot.allocation
        if allocation.ended is not None:
            return False
        pilot.session.cached |= {key}
        self.fetches[allocation.site_id, allocation.asked].append(Fetch(key, allocation.staging, self._agenda.now))
        return True

    def _leave_if_idle(self, allocation: Allocation, since: float) -> bool:
        return allocation.idle_since == since and self.end(allocation)


def _known(site_id: int, site: Site) -> KnownSite:
    standing: Any = {"standing": True, "has_agent": False, "mode": "active", "drain_by": None, "changed": 0.0}
    spec = replace(site.spec, run_as=None)
    return KnownSite(
        site_id, 0, "admin", **standing, spec=spec, terms=EVERYONE, offers=site.offers(), proven=True, barred=None
    )


def _cost(allocation: Allocation) -> float:
    """All that it may yet cost, until it has ended."""
    lasted = allocation.walltime if allocation.ended is None else allocation.ended - allocation.created
    return cost(allocation.asked.price, allocation.asked.nodes, min(lasted, allocation.walltime))
