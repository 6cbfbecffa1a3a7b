"""Decide which tasks one pilot gets next.

A pilot is filled lane by lane, a lane being room for one task at a time. A long task keeps its lane until it ends.
Lanes of short tasks are stocked several deep, and are dealt out afresh at every sync, since they empty within a second.
A task that spans nodes has no lane. It is dealt when this pilot and enough of its peers all have room for a part.
"""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from towline_broker.lifetimes.preference import Preference, preference
from towline_broker.scheduling.demand import Demand, Queue
from towline_broker.scheduling.matching import layout, rank, room_needed
from towline_broker.scheduling.pool import Pool, Session
from towline_broker.scheduling.shares import Shares
from towline_broker.tasks.catalog import Group, Size
from towline_wire.resources import Resources

# A lane gets its next task when the one that runs is expected to end within this time.
AHEAD_SECONDS = 60.0

# A line's place in its owner's order, its first demand that is wanted, and the rest.
_Turn = tuple[tuple[int, ...], Demand, Iterator[Demand]]


@dataclass(slots=True)
class Allotment:
    grants: dict[Group, int] = field(default_factory=dict)
    ahead: dict[Group, int] = field(default_factory=dict)  # granted before there is room, to fetch their inputs
    lanes: dict[Group, int] = field(default_factory=dict)
    gangs: list[tuple[Group, list[Session]]] = field(default_factory=list)
    draining_for: Group | None = None
    bound_to: int | None = None


def allot(session: Session, queue: Queue, shares: Shares, pool: Pool, now: float) -> Allotment:
    """Takes what it grants out of `queue`, and changes nothing else."""
    if _stays_full(session, queue, pool):
        return Allotment(lanes=session.lanes, bound_to=session.bound_to)
    return _Dealer(session, queue, shares, pool, now).deal()


def _stays_full(session: Session, queue: Queue, pool: Pool) -> bool:
    """Whether every lane still has its one long task, as in half the syncs of a busy pool."""
    if pool.has_room(session) or session.held != session.lanes or session.draining_for or session.started:
        return False
    return all(group.id in queue.by_group and queue.by_group[group.id].depth == 1 for group in session.held)


class _Dealer:
    def __init__(self, session: Session, queue: Queue, shares: Shares, pool: Pool, now: float) -> None:
        self._session, self._queue, self._shares, self._pool, self._now = session, queue, shares, pool, now
        self._result = Allotment(bound_to=session.bound_to)
        self._room = session.beside_seats
        self._peers = [peer for peer in pool.peers(session) if peer.working]
        self._room_of_peers: dict[Session, Resources] = {}  # that this deal has seated
        self._user_cores = defaultdict(int, pool.user_cores)
        self._more_size_cores: defaultdict[Size, int] = defaultdict(int)
        self._backlog: dict[int, int] = {}  # short tasks that it holds, and that no lane has been dealt for yet
        self._left_to_others: dict[int, int] = {}
        self._preference: Preference | None = None
        self._present = {group.owner_id for group in session.groups}
        for group, lanes in session.lanes.items():
            self._count(group, -lanes)
        if session.draining_for:
            self._count(session.draining_for, -1)
        for group, held in session.held.items():
            demand = queue.by_group.get(group.id)
            lasting = session.lasting.get(group, 0) if demand and demand.depth > 1 else held
            if group.needs.own_inputs:
                lasting = min(lasting, session.lanes.get(group, held))
            if lasting:
                self._add_lanes(group, lasting)
            if held > lasting:
                self._backlog[group.id] = held - lasting
        self._first_room = self._room

    def deal(self) -> Allotment:
        if self._room.cpus > 0:
            self._fill()
        for group in () if self._result.draining_for else self._session.started:
            self._grant_ahead(group)
        return self._result

    def _fill(self) -> None:
        # Whoever the pilot has been emptied for goes first, or the wait would have been for nothing.
        awaited = {each.draining_for.id for each in (self._session, *self._peers) if each.draining_for}
        for demand in filter(None, map(self._queue.by_group.get, sorted(awaited))):
            if self._wants(demand) and self._is_awaited(demand.group):
                self._serve(demand)
        turns: dict[int, list[_Turn]] = {}
        self._preference = preference(self._session, self._queue, self._now)
        for line in (self._preference or self._queue).lines:
            rest: Iterator[Demand] = filter(self._wants, line)
            if first := next(rest, None):
                heapq.heappush(turns.setdefault(first.group.owner_id, []), (self._order(first.group), first, rest))
        while turns and self._room.cpus > 0:
            user = min(turns, key=self._claim) if len(turns) > 1 else next(iter(turns))
            _, demand, rest = heapq.heappop(turns[user])
            if first := demand if self._serve(demand) else next(rest, None):
                heapq.heappush(turns[user], (self._order(first.group), first, rest))
            elif not turns[user]:
                del turns[user]

    def _claim(self, user: int) -> tuple[float, float]:
        claim = self._shares.claim(user, self._user_cores)
        return self._preference.claim(user, claim, self._user_cores[user]) if self._preference else claim

    def _grant_ahead(self, group: Group) -> None:
        demand = self._queue.by_group.get(group.id)
        if not (demand and demand.ready and demand.runtime and demand.depth == 1) or demand.caps:
            return
        if group.needs.crowd or demand.timing:
            return
        expected = demand.typical or demand.runtime
        ending = sum(abs(start + expected - self._now) < AHEAD_SECONDS for start in self._session.started[group])
        count = ending - self._backlog.get(group.id, 0)
        if count <= 0 or not self._session.suits(demand, self._now) or not self._has_next_turn(demand):
            return
        others = (other for other in self._pool.answering_with_room() if other is not self._session)
        elsewhere = sum(group.resources.copies_in(other.free) for other in others if other.suits(demand, self._now))
        if (count := min(count, demand.ready - elsewhere)) > 0:
            self._take(demand, count)
            self._result.ahead[group] = count

    def _has_next_turn(self, demand: Demand) -> bool:
        """Whether nothing else could be dealt the lane first."""
        line = (demand.group.needs.priority, demand.group.size)
        rivals = (other.group for other in self._queue.demands if other is not demand and self._wants(other))
        is_first = all((each.needs.priority, each.size) == line and each.id > demand.group.id for each in rivals)
        return is_first and self._session.has_time(demand, self._now + min(AHEAD_SECONDS, demand.runtime or 0.0))

    def _wants(self, demand: Demand) -> bool:
        return (demand.ready > 0 or demand.group.id in self._backlog) and self._session.suits(demand, self._now)

    def _is_awaited(self, group: Group) -> bool:
        """Also if peers are being emptied for it, and it needs more of them."""
        draining = sum(peer.draining_for == group for peer in self._peers)
        return group == self._session.draining_for or 0 < draining < len(layout(group, self._session.offer, self._now))

    def _order(self, group: Group) -> tuple[int, ...]:
        size = group.size
        cores = self._pool.size_cores[size] + self._more_size_cores[size]
        is_put_off = self._preference is not None and group.id in self._preference.put_off
        return -group.needs.priority, is_put_off, cores, self._pool.last_served.get(size, 0), group.id

    def _serve(self, demand: Demand) -> bool:
        """Deal one lane to the group, and say whether it may want another."""
        group = demand.group
        backlog = self._backlog.get(group.id, 0)
        available = self._available(demand)
        if not self._may_join(group):
            return False
        if backlog + available == 0:
            if demand.ready and self._queue.could_ever_lend(demand):
                self._queue.reserve(demand)
            return False
        if self._session.offer.nodes > 1 and (nodes := len(layout(group, self._session.offer, self._now))) > 1:
            return self._serve_gang(demand, nodes, available)
        if not group.resources.fit_in(self._room):
            self._consider_draining(group, available)
            return False
        depth = self._depth(demand, backlog + available)
        stocked = min(backlog, depth)
        if stocked:
            self._backlog[group.id] -= stocked
        if fresh := min(depth - stocked, available):
            self._take(demand, fresh)
            self._result.grants[group] = self._result.grants.get(group, 0) + fresh
        self._add_lanes(group, 1)
        return True

    def _serve_gang(self, demand: Demand, nodes: int, available: int) -> bool:
        group = demand.group
        part = room_needed(group, self._session.offer, self._now)
        willing = [peer for peer in self._peers if self._would_join(peer, demand)]
        ready = [peer for peer in willing if self._pool.is_answering(peer) and part.fit_in(self._room_of(peer))]
        if part.fit_in(self._room) and len(ready) >= nodes - 1:
            members = sorted(ready, key=lambda peer: peer.draining_for != group)[: nodes - 1]
            self._result.gangs.append((group, [self._session, *members]))
            self._room_of_peers |= {peer: self._room_of(peer).less(part) for peer in members}
            self._room = self._room.less(part)
            self._take(demand, 1)
            self._count(group, 1)
            return True
        draining_elsewhere = self._pool.draining[group.id] - (group == self._session.draining_for)
        its_own = sum(seated == group for seated, _ in (*self._session.seats, *self._result.gangs))
        is_wanted = available * nodes > draining_elsewhere and len(willing) >= nodes - 1
        if (
            is_wanted
            and not self._result.draining_for
            and part.fit_in(self._session.offer.resources.less(part, its_own))
        ):
            self._result.draining_for = group
            self._room = self._room.less(part)
            self._count(group, 1)
        return False

    def _room_of(self, peer: Session) -> Resources:
        return self._room_of_peers.get(peer) or peer.free

    def _would_join(self, peer: Session, demand: Demand) -> bool:
        group = demand.group
        owners = {each.owner_id for each in peer.groups}
        owners |= {seated.owner_id for seated, members in self._result.gangs if peer in members}
        is_allowed = owners <= {group.owner_id} or not peer.is_bound_by(group)
        return is_allowed and peer.draining_for in (None, group) and peer.suits(demand, self._now)

    def _take(self, demand: Demand, count: int) -> None:
        self._queue.take(demand, count)
        self._present.add(demand.group.owner_id)
        if self._session.is_bound_by(demand.group):
            self._result.bound_to = demand.group.owner_id

    def _depth(self, demand: Demand, remaining: int) -> int:
        # Toward a bundle's end, what is left is spread over the pool rather than stocked here.
        lanes = self._pool.size_cores[demand.group.size] // demand.group.resources.cpus
        return min(demand.depth, math.ceil(remaining / max(lanes, demand.group.resources.copies_in(self._room))))

    def _available(self, demand: Demand) -> int:
        group = demand.group
        if (group.needs.rank or group.needs.bulky) and group.id not in self._left_to_others:
            ours = self._appeal(group, self._session)
            self._left_to_others[group.id] = sum(
                group.resources.copies_in(other.free)
                for other in self._pool.answering_with_room()
                if not other.draining_for and self._appeal(group, other) > ours and other.suits(demand, self._now)
            )
        available = self._queue.available(demand) - self._left_to_others.get(group.id, 0)
        if group.needs.crowd:
            dealt = Counter(self._result.grants) + Counter(gang for gang, _ in self._result.gangs)
            available = min(available, self._session.room_for_suspects(group.needs.crowd, dealt))
        if demand.timing and (start := demand.start_at(self._session.offer.site)):
            lanes_left = start.lanes - self._lanes_at_site(group) if self._now >= start.not_before else 0
            available = min(available, demand.ready - demand.timing.kept, lanes_left * demand.depth)
        return max(0, available)

    def _lanes_at_site(self, group: Group) -> int:
        booked = self._pool.flexible_cores[group.id, self._session.offer.site] // group.resources.cpus
        dealt = self._result.lanes.get(group, 0) + sum(seated == group for seated, _ in self._result.gangs)
        return booked - self._session.lanes.get(group, 0) + dealt

    def _appeal(self, group: Group, session: Session) -> tuple[float, int]:
        return rank(group, session.offer, self._now), len(session.cached.intersection(group.needs.bulky))

    def _may_join(self, group: Group) -> bool:
        alone = self._present <= {group.owner_id}
        return self._result.bound_to in (None, group.owner_id) and (alone or not self._session.is_bound_by(group))

    def _consider_draining(self, group: Group, available: int) -> None:
        """It is the group's turn but its task is too wide for what is free: keep that room from others."""
        draining_elsewhere = self._pool.draining[group.id] - (group == self._session.draining_for)
        beside_its_own = self._session.offer.resources.less(group.resources, self._result.lanes.get(group, 0))
        if self._result.draining_for or available <= draining_elsewhere or not group.resources.fit_in(beside_its_own):
            return
        self._result.draining_for = group
        self._count(group, 1)
        # If only this deal's own grants are in its way, it must wait for those anyway, so more may run beside them.
        if not group.resources.fit_in(self._first_room):
            self._room = self._room.less(group.resources)

    def _add_lanes(self, group: Group, lanes: int) -> None:
        self._result.lanes[group] = self._result.lanes.get(group, 0) + lanes
        self._room = self._room.less(group.resources, lanes)
        self._count(group, lanes)

    def _count(self, group: Group, lanes: int) -> None:
        self._user_cores[group.owner_id] += lanes * group.resources.cpus
        self._more_size_cores[group.size] += lanes * group.resources.cpus
