"""The connected pilots. All of it is rebuilt from the store at a start, and only the store's thread changes it."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from towline_broker.scheduling.matching import Place
from towline_broker.tasks.catalog import Group
from towline_wire.resources import Resources

# Among one user's tasks of equal priority, those of one size go in order, and sizes take turns.
Size = tuple[int, Resources]


def size_of(group: Group) -> Size:
    return group.owner_id, group.resources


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
    parked: bool = False
    dismissed: bool = False  # its allocation is being cancelled
    held: dict[Group, int] = field(default_factory=dict)
    lasting: dict[Group, int] = field(default_factory=dict)  # of those, the ones that have run for a while
    lanes: dict[Group, int] = field(default_factory=dict)  # how many of each group it runs at a time
    draining_for: Group | None = None
    wakeup: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def free(self) -> Resources:
        room = self.offer.resources
        for group, lanes in self.lanes.items():
            room = room.less(group.resources, lanes)
        return room


class Pool:
    def __init__(self) -> None:
        self.sessions: dict[int, Session] = {}
        self.by_name: dict[str, Session] = {}
        self.clock = 0.0  # seconds in which this broker has served: leases age on it
        self.links: dict[int, tuple[float, float]] = {}  # for a site's relay: when it was last up, and for how long
        self.user_cores: Counter[int] = Counter()
        self.size_cores: Counter[Size] = Counter()
        self.draining: Counter[int] = Counter()  # pilots that are making room, by group id
        self.last_served: dict[Size, int] = {}
        self.turn = 0

    def add(self, session: Session) -> None:
        session.heard_at = self.clock
        self.sessions[session.id] = self.by_name[session.name] = session

    def remove(self, session: Session) -> None:
        self.book(session, {}, None)
        self.sessions.pop(session.id, None)
        self.by_name.pop(session.name, None)

    def book(self, session: Session, lanes: dict[Group, int], draining_for: Group | None) -> None:
        self._count(session, -1)
        session.lanes, session.draining_for = lanes, draining_for
        self._count(session, +1)

    def answering(self) -> Iterator[Session]:
        """The pilots that take tasks and would hear of them now. One that has just died must not hold work back."""
        return (s for s in self.sessions.values() if s.working and (s.parked or self.clock - s.heard_at < 2))

    def _count(self, session: Session, sign: int) -> None:
        waited_for = [(session.draining_for, 1)] if session.draining_for else []
        for group, lanes in (*session.lanes.items(), *waited_for):
            self.user_cores[group.owner_id] += sign * lanes * group.resources.cpus
            self.size_cores[size_of(group)] += sign * lanes * group.resources.cpus
        if session.draining_for:
            self.draining[session.draining_for.id] += sign
