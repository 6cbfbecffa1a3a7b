"""How far a DAG has come. Each change is also a record, and the records in order give the same memory again."""

from collections import defaultdict
from enum import IntEnum, StrEnum
from typing import Any, NamedTuple

Record = list[Any]

CANCELLED = "it was cancelled"


class Stage(StrEnum):
    WAITING = "waiting"  # for its parents
    PRE = "pre"
    READY = "ready"  # to be submitted
    SUBMITTED = "submitted"
    POST = "post"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def state(self) -> str:
        """As users see it."""
        return "active" if self in UNDER_WAY else self.value


UNDER_WAY = frozenset({Stage.PRE, Stage.READY, Stage.SUBMITTED, Stage.POST})


class DagStatus(IntEnum):
    """The values of `$DAG_STATUS`."""

    OK = 0
    NODE_FAILED = 2
    ABORTED = 3
    REMOVED = 4


class Progress(NamedTuple):
    stage: Stage = Stage.WAITING
    retry: int = 0
    serial: int = 0  # of this try, among all those of the bundle
    size: int = 0  # how many tasks it has
    digest: str = ""  # of their description
    is_last: bool = False  # a person cancelled its task, so RETRY does not apply
    returned: int = 0  # by its tasks or its sub-DAG
    trouble: str | None = None  # why it failed
    failed_task: int | None = None
    has_inner: bool = False  # its sub-DAG was begun and has not succeeded, so another try goes on with it


class Halt(NamedTuple):
    """Why a DAG starts no more nodes, but for its FINAL one."""

    status: int
    returns: int
    cause: str


class Memory:
    """A scope is the top DAG, called "", or a sub-DAG, called by its node's full name and a plus."""

    def __init__(self) -> None:
        self.scopes: defaultdict[str, dict[str, Progress]] = defaultdict(dict)
        self.halts: dict[str, Halt] = {}
        self.unsaved: list[Record] = []
        self.serial = 0  # the latest

    def note(self, *record: Any) -> None:
        self.apply(list(record))
        self.unsaved.append(list(record))

    def apply(self, record: Record) -> None:
        match record:
            case ["node", scope, name, stage, *rest]:
                progress = self.scopes[scope][name] = Progress(Stage(stage), *rest)
                self.serial = max(self.serial, progress.serial)
            case ["halt", scope, *halt]:
                self.halts[scope] = Halt(*halt)
            case ["go on", scope]:
                self.halts.pop(scope, None)
            case ["forget", scope]:
                self.scopes.pop(scope, None)
                self.halts.pop(scope, None)

    def abandon(self) -> None:
        """Cancel whatever is under way, without a FINAL node."""
        self.note("halt", "", DagStatus.REMOVED.value, 1, CANCELLED)
        for scope, nodes in self.scopes.items():
            for name, progress in nodes.items():
                if progress.stage in UNDER_WAY:
                    self.note("node", scope, name, *progress._replace(stage=Stage.CANCELLED))
