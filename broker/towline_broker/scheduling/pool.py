"""The connected pilots. All of it is rebuilt from the store at a start, and only the store's thread changes it."""

import asyncio
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field

from towline_broker.news import News
from towline_broker.scheduling.demand import Demand
from towline_broker.scheduling.matching import Place
from towline_broker.tasks.catalog import Group, Size
from towline_wire.resources import Resources
from towline_wire.sync import Glimpse, GrantId, Peek

# A site's id and a host's name. A pilot that was started by hand is a node by itself, under its own id.
Node = tuple[int | None, str | int]


@dataclass(eq=False)
class Record:
    """How one pilot has done with one bundle."""

    node: Node
    bundle: int
    successes: int = 0
    failures: int = 0
    failed: dict[int, bool] = field(default_factory=dict)  # the tasks, in order, since its last success
    proofs: int = 0  # how many of those have since succeeded elsewhere
    reviews: int = 0
    shunned_until: float = 0.0

    @property
    def is_suspect(self) -> bool:
        return self.reviews > 0 or len(self.failed) >= (10 if self.successes else 3)

    @property
    def is_reliable(self) -> bool:
        return self.successes > 4 * self.failures


@dataclass(eq=False)
class Session(Place):
    """One pilot."""

    id: int
    name: str
    token_id: int
    owner_id: int
    host: str
    site_id: int | None = None
    relayed: bool = False  # it comes through its site's relay, or may do so
    resting: str | None = None  # why it takes no task for now
    working: bool = False  # it has synced with this broker process, and takes tasks
    heard_at: float = 0.0  # on the pool's clock
    ends_at: float = math.inf  # its deadline on the pool's clock, which no jump of the date moves
    parked: bool = False
    parked_elsewhere: float = 0.0  # until when, on the pool's clock, it may wait at another broker
    dismissed: bool = False  # its allocation is being cancelled
    held: dict[Group, int] = field(default_factory=dict)
    lasting: dict[Group, int] = field(default_factory=dict)  # of those, the ones that have run for a while
    started: dict[Group, list[float]] = field(default_factory=dict)  # when each did, if the next needs own inputs
    lanes: dict[Group, int] = field(default_factory=dict)  # how many of each group it runs at a time
    seats: list[tuple[Group, Resources]] = field(default_factory=list)  # its parts of tasks that span nodes
    draining_for: Group | None = None
    addresses: list[str] = field(default_factory=list)
    records: dict[int, Record] = field(default_factory=dict)  # by bundle
    told_to_stay: bool = False
    withdrawn: set[GrantId] = field(default_factory=set)  # to be cancelled if it gives them back unstarted
    peeks: list[Peek] = field(default_factory=list)  # not sent yet
    glimpses: dict[str, Future[Glimpse]] = field(default_factory=dict)  # awaited
    wakeup: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def free(self) -> Resources:
        room = self.beside_seats
        for group, lanes in self.lanes.items():
            room = room.less(group.resources, lanes)
        return room

    @property
    def beside_seats(self) -> Resources:
        room = self.offer.resources
        for _, taken in self.seats:
            room = room.less(taken)
        return room

    @property
    def groups(self) -> list[Group]:
        """Those that it has tasks of."""
        return [*self.held, *(group for group, _ in self.seats)]

    @property
    def node(self) -> Node:
        return self.site_id, self.host if self.site_id else self.id

    def suits(self, demand: Demand, now: float) -> bool:
        return not self.is_shunned_by(demand.group, now) and super().suits(demand, now)

    def room_for_suspects(self, crowd: int, dealt: Counter[Group]) -> int:
        """How many more tasks it may take that are under suspicion of killing pilots."""
        present = Counter(self.held) + Counter(group for group, _ in self.seats) + dealt
        suspects = {group: count for group, count in present.items() if group.needs.crowd}
        return min([crowd, *(group.needs.crowd or 0 for group in suspects)]) - sum(suspects.values())

    def is_shunned_by(self, group: Group, now: float) -> bool:
        record = self.records.get(group.bundle)
        return record is not None and now < record.shunned_until


class Pool:
    def __init__(self, news: News | None = None) -> None:
        self.news = news or News()
        self.sessions: dict[int, Session] = {}
        self.by_name: dict[str, Session] = {}
        self.clock = 0.0  # seconds in which this broker has served: leases age on it
        self.aged_at = 0.0  # the time of day when any broker last moved that clock
        self.links: dict[int, tuple[float, float]] = {}  # for a site's relay: when it was last up, and for how long
        self.attended: dict[int, float] = {}  # for an open bundle: when its client was last heard
        self.user_cores: Counter[int] = Counter()
        self.size_cores: Counter[Size] = Counter()
        self.flexible_cores: Counter[tuple[int, str]] = Counter()  # by group id and site
        self.draining: Counter[int] = Counter()  # pilots that are making room, by group id
        self.last_served: dict[Size, int] = {}
        self.turn = 0
        self.suspects: dict[int, list[Record]] = {}  # by bundle
        self.set_aside: dict[Node, tuple[float, int, int]] = {}  # until when, for which time, and over which bundle
        self._with_room: dict[int, Session] = {}  # so that nobody has to look at thousands that are full
        self._by_allocation: dict[int | None, list[Session]] = {}  # of several nodes

    def add(self, session: Session) -> None:
        self.news.tell("pilot", session.id)
        session.heard_at = self.clock
        self.sessions[session.id] = self.by_name[session.name] = self._with_room[session.id] = session
        if session.offer.nodes > 1:
            self._by_allocation.setdefault(session.allocation_id, []).append(session)

    def remove(self, session: Session) -> None:
        self.book(session, {}, None)
        self.seat(session, [])
        self.sessions.pop(session.id, None)
        self.by_name.pop(session.name, None)
        self._with_room.pop(session.id, None)
        if peers := self.peers(session):
            self._by_allocation[session.allocation_id] = peers
        else:
            self._by_allocation.pop(session.allocation_id, None)

    def peers(self, session: Session) -> list[Session]:
        """The other pilots of its allocation."""
        return [other for other in self._by_allocation.get(session.allocation_id, ()) if other is not session]

    def seat(self, session: Session, seats: list[tuple[Group, Resources]]) -> None:
        self.news.tell("pilot", session.id)
        if seats != session.seats:
            self._count(session, -1)
            session.seats = seats
            self._count(session, +1)
            self._note_room(session)

    def book(self, session: Session, lanes: dict[Group, int], draining_for: Group | None) -> None:
        self.news.tell("pilot", session.id)
        if (lanes, draining_for) != (session.lanes, session.draining_for):
            self._count(session, -1)
            session.lanes, session.draining_for = lanes, draining_for
            self._count(session, +1)
            self._note_room(session)

    def note_served(self, groups: Iterable[Group]) -> None:
        for group in groups:
            self.turn += 1
            self.last_served[group.size] = self.turn

    def answering_with_room(self) -> Iterator[Session]:
        """Those with a free CPU that would hear of a task now. One that has just died must not hold work back."""
        return filter(self.is_answering, map(self._with_room.__getitem__, sorted(self._with_room)))

    def has_room(self, session: Session) -> bool:
        return session.id in self._with_room

    def is_answering(self, session: Session) -> bool:
        return session.working and (session.parked or self.clock < max(session.heard_at + 2, session.parked_elsewhere))

    def _note_room(self, session: Session) -> None:
        if session.free.cpus > 0 and self.sessions.get(session.id) is session:
            self._with_room[session.id] = session
        else:
            self._with_room.pop(session.id, None)

    def _count(self, session: Session, sign: int) -> None:
        waited_for = [(session.draining_for, 1)] if session.draining_for else []
        for group, lanes in (*session.lanes.items(), *waited_for):
            self.user_cores[group.owner_id] += sign * lanes * group.resources.cpus
            self.size_cores[group.size] += sign * lanes * group.resources.cpus
        for group, taken in session.seats:
            self.user_cores[group.owner_id] += sign * taken.cpus
            self.size_cores[group.size] += sign * taken.cpus
        if session.draining_for:
            self.draining[session.draining_for.id] += sign
        for group, lanes in session.lanes.items():
            if group.needs.optimize:
                self.flexible_cores[group.id, session.offer.site] += sign * lanes * group.resources.cpus
        for group, taken in session.seats:
            if group.needs.optimize:
                self.flexible_cores[group.id, session.offer.site] += sign * taken.cpus
