"""A task's states, and the one table of moves between them. The numbers are stored, so they never change."""

from enum import IntEnum


class State(IntEnum):
    WAITING = 0  # on other tasks
    QUEUED = 1
    RUNNING = 2
    DONE = 3
    HELD = 4
    FAILED = 5
    CANCELLED = 6

    @property
    def label(self) -> str:
        return self.name.lower()


class Cause(IntEnum):
    STARTED = 1
    SUCCEEDED = 2
    FAILED = 3
    REPEATED = 4  # it ended, and its own policy asks for another attempt
    INTERRUPTED = 5  # its pilot left or was lost, which spends no retry
    HELD = 6
    RELEASED = 7
    CANCELLED = 8
    RETRIED = 9


_ACTIVE = frozenset({State.WAITING, State.QUEUED, State.RUNNING})
ACTIVE_LABELS = frozenset(state.label for state in _ACTIVE)
ENDINGS = (Cause.SUCCEEDED, Cause.FAILED, Cause.HELD, Cause.CANCELLED)
_RUNNING = frozenset({State.RUNNING})

TRANSITIONS: dict[Cause, tuple[frozenset[State], State]] = {
    Cause.STARTED: (frozenset({State.QUEUED}), State.RUNNING),
    Cause.SUCCEEDED: (_RUNNING, State.DONE),
    Cause.FAILED: (_RUNNING, State.FAILED),
    Cause.REPEATED: (_RUNNING, State.QUEUED),
    Cause.INTERRUPTED: (_RUNNING, State.QUEUED),
    Cause.HELD: (_ACTIVE, State.HELD),
    Cause.RELEASED: (frozenset({State.HELD}), State.QUEUED),
    Cause.CANCELLED: (_ACTIVE | {State.HELD}, State.CANCELLED),
    Cause.RETRIED: (frozenset({State.FAILED, State.CANCELLED}), State.QUEUED),
}


def next_state(state: int, cause: Cause, *, waits: bool = False) -> State:
    """A task that still `waits` for others goes back to waiting where another would be queued."""
    sources, target = TRANSITIONS[cause]
    if state not in sources:
        raise ValueError(f"a {State(state).label} task cannot be {cause.name.lower()}")
    return State.WAITING if waits and target == State.QUEUED else target
