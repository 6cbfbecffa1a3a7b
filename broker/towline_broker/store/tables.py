"""The heart of the schema; the rest is in the `*_tables` files. A change needs a migration. Times are Unix seconds."""

from enum import IntEnum
from typing import Any

from sqlalchemy import JSON, BigInteger, Index, TextClause, text
from sqlmodel import Field, SQLModel

from towline_broker.store.account_tables import AuditEntry, Consent, Token, User, UserGroup
from towline_broker.store.declaring import CLUSTERED, IDS_NEVER_REUSED, table_of
from towline_core.lifecycle import ENDINGS, Cause, State


class Loan(IntEnum):
    """Whether a pilot holds a task."""

    NONE = 0
    LENT = 1
    REVOKED = 2  # the pilot has been told to stop it, and has not confirmed yet


# SQLite uses a partial index only for a query that repeats its condition with literal values.
IS_READY = text(f"task.state = {State.QUEUED} AND task.loan = {Loan.NONE}")
IS_LENT = text(f"task.loan > {Loan.NONE}")
IS_TROUBLED = text(f"task.state > {State.DONE}")
HAS_WORK = text("(task_group.queued > 0 OR task_group.running > 0)")
IS_UNFINISHED = text("task_group.waiting + task_group.queued + task_group.running + task_group.held > 0")
IS_DELIVERY = text("event.delivered IS NOT NULL")
# Not IN, for which SQLite would build a table at each insert.
IS_ENDING = text(f"({' OR '.join(f'event.cause = {cause.value}' for cause in ENDINGS)})")
IS_UNUSUAL = text(f"event.cause > {Cause.SUCCEEDED}")
IS_UNDELIVERED = text("event.delivered = 0")


def _partial(name: str, condition: TextClause, *columns: str) -> Index:
    unqualified = text(condition.text.replace("task_group.", "").replace("task.", "").replace("event.", ""))
    return Index(name, *columns, sqlite_where=unqualified, postgresql_where=unqualified)


class Setting(SQLModel, table=True):
    name: str = Field(primary_key=True)
    value: str


class ConcurrencyLimit(SQLModel, table=True):
    __tablename__ = "concurrency_limit"
    name: str = Field(primary_key=True)
    amount: float


class Bundle(SQLModel, table=True):
    __table_args__ = (Index("bundle_by_key", "owner_id", "key", unique=True),)
    id: int = Field(primary_key=True)
    owner_id: int
    key: str  # makes a repeated submission harmless
    name: str | None = None
    touched: float  # while a draft: when it last grew; after that: when it was published
    published: bool = False
    size: int = 0
    has_streams: bool = False  # some task's standard output or error has a file to go to
    has_log: bool = False
    run_key: str | None = Field(default=None, index=True)
    intake: str | None = Field(default=None, index=True)  # of one that grows: open, unattended or closed
    paused: bool = False  # its `run` was interrupted
    concluded: bool = False  # a `run` has seen it to its end
    purged: float | None = None  # when its files were given up
    thinned: bool = False  # some of its outputs have been dropped
    emptied: bool = False  # the last of them has been deleted
    notes: dict[str, Any] = Field(sa_type=JSON)  # the client's own


class Part(SQLModel, table=True):
    __table_args__ = (Index("part_by_first", "bundle_id", "first", unique=True), IDS_NEVER_REUSED)
    id: int = Field(primary_key=True)
    bundle_id: int
    first: int
    size: int
    template: dict[str, Any] = Field(sa_type=JSON)


class Chunk(SQLModel, table=True):
    """Consecutive tasks of one part, with their item rows if it has any."""

    __table_args__ = (Index("chunk_by_first", "bundle_id", "first", unique=True), IDS_NEVER_REUSED)
    id: int = Field(primary_key=True)
    bundle_id: int
    part_id: int
    first: int
    size: int
    rows: list[Any] | None = Field(default=None, sa_type=JSON)


class TaskGroup(SQLModel, table=True):
    """Tasks of one bundle that have the same needs, with their counts and what they have used."""

    __tablename__ = "task_group"
    __table_args__ = (
        Index("task_group_by_key", "bundle_id", "key"),
        _partial("task_group_with_work", HAS_WORK, "id"),
        _partial("task_group_unfinished", IS_UNFINISHED, "id"),
        IDS_NEVER_REUSED,
    )
    id: int = Field(primary_key=True)
    bundle_id: int
    key: str
    example: int  # the index of its first task
    periodic: bool = Field(default=False, index=True)  # its policy must be evaluated from time to time
    waiting: int = 0
    queued: int = 0
    running: int = 0
    done: int = 0
    held: int = 0
    failed: int = 0
    cancelled: int = 0
    ready: int = 0  # queued, and with no pilot
    samples: int = 0
    typical_runtime: float = 0.0
    longest_runtime: float = 0.0
    attempts: int = 0
    core_seconds: float = 0.0
    cpu_seconds: float = 0.0
    gpu_seconds: float = 0.0
    needs: dict[str, Any] = Field(sa_type=JSON)


class Task(SQLModel, table=True):
    __table_args__ = (
        _partial("task_ready", IS_READY, "group_id", "idx"),
        _partial("task_lent", IS_LENT, "pilot_id", "group_id", "loan", "state", "since"),
        _partial("task_troubled", IS_TROUBLED, "bundle_id", "state", "idx"),
        CLUSTERED,
    )
    bundle_id: int = Field(primary_key=True)
    idx: int = Field(primary_key=True)
    group_id: int
    state: int
    loan: int = 0
    grants: int = 0  # how often it has been granted, which numbers the current grant
    pilot_id: int | None = None  # who may finish it: its holder, or the lost pilot whose late result still counts
    started: bool = False  # the current grant has an attempt
    attempts: int = 0
    completions: int = 0  # attempts that ended by themselves, which are what retries count
    holds: int = 0
    hold_code: int | None = None
    hold_subcode: int | None = None
    first_started: float | None = None
    since: float | None = None  # when it entered its state; None for the time of submission
    reason: str | None = None


class Attempt(SQLModel, table=True):
    bundle_id: int = Field(primary_key=True)
    idx: int = Field(primary_key=True)
    number: int = Field(primary_key=True)
    started: float
    outcome: str | None = None
    runtime: float | None = None
    exit_code: int | None = None
    signal: int | None = None
    cpu_time: float | None = None
    peak_memory: int | None = Field(default=None, sa_type=BigInteger)
    peak_disk: int | None = Field(default=None, sa_type=BigInteger)
    rank_memory: list[int] | None = Field(default=None, sa_type=JSON(none_as_null=True))
    gpu_clock: int | None = None  # MHz, if its GPUs were held to one
    clock_refusal: str | None = None
    energy: str | None = None  # JSON: an `Energy`, if anything is known of it
    outputs: str | None = None  # JSON: stdout, stderr, files, more_files and left_behind, as they were reported


class Placement(SQLModel, table=True):
    """Where an attempt ran. One that spans pilots has several, and the first is its leader."""

    __table_args__ = CLUSTERED
    bundle_id: int = Field(primary_key=True)
    idx: int = Field(primary_key=True)
    attempt: int = Field(primary_key=True)
    position: int = Field(primary_key=True)
    pilot_id: int
    cpus: int


class Seat(SQLModel, table=True):
    """One pilot's part in a task that is lent to several. Such a task has no `pilot_id`."""

    bundle_id: int = Field(primary_key=True)
    idx: int = Field(primary_key=True)
    position: int = Field(primary_key=True)
    group_id: int  # the task's, when it was lent
    pilot_id: int = Field(index=True)
    ranks: int
    command: dict[str, Any] | None = Field(sa_type=JSON(none_as_null=True))  # until its pilot has been told
    stop_at: float | None = None
    result: dict[str, Any] | None = Field(default=None, sa_type=JSON(none_as_null=True))


class Event(SQLModel, table=True):
    """One change of a task's state."""

    __table_args__ = (
        _partial("event_deliveries", IS_DELIVERY, "bundle_id", "id"),
        _partial("event_endings", IS_ENDING, "bundle_id", "id"),
        _partial("event_undelivered", IS_UNDELIVERED, "bundle_id", "id"),
        _partial("event_unusual", IS_UNUSUAL, "bundle_id", "idx", "id"),
    )
    id: int = Field(primary_key=True)
    bundle_id: int
    idx: int
    time: float
    cause: int
    attempt: int | None = None  # the attempt that it starts or ends
    reason: str | None = None
    hold_code: int | None = None
    hold_subcode: int | None = None
    delivered: int | None = None  # 0 or 1; None if it brings the submitter no outputs and no line of a log


class Blob(SQLModel, table=True):
    owner_id: int = Field(primary_key=True)
    digest: str = Field(primary_key=True)
    size: int = Field(sa_type=BigInteger)
    data: bytes | None = None  # if small; otherwise it is a file
    suffix: str | None = None  # of its file's name, where several processes write files


class BlobUse(SQLModel, table=True):
    """Keeps a blob, and says who may read or cite it."""

    __tablename__ = "blob_use"
    __table_args__ = CLUSTERED
    bundle_id: int = Field(primary_key=True)
    idx: int = Field(
        primary_key=True
    )  # the task whose output it is; -1 for an input of the bundle, and -2 until that is there
    digest: str = Field(primary_key=True, index=True)


class Site(SQLModel, table=True):
    __table_args__ = IDS_NEVER_REUSED
    id: int = Field(primary_key=True)
    name: str
    owner_id: int
    standing: bool  # added for good, under a name of its own, rather than for the runs in `site_bundle`
    has_agent: bool = False  # if so, the broker runs no command for it
    mode: str = "active"  # or paused, draining or removed
    drain_by: float | None = None
    changed: float  # when it was last added or resumed
    token_id: int | None = None  # with which it was last added
    spec: dict[str, Any] = Field(sa_type=JSON)
    sudo_rule: str | None = None
    seen: dict[str, Any] = Field(sa_type=JSON)  # the latest pilot's description, for each shape
    setbacks: dict[str, Any] = Field(sa_type=JSON)  # a `Setback` for each user under `run_as`, else one under ""
    outage: str | None = None  # why it did not answer the latest command
    needs_login: bool = False  # that was for want of a login


class SiteBundle(SQLModel, table=True):
    __tablename__ = "site_bundle"
    site_id: int = Field(primary_key=True)
    bundle_id: int = Field(primary_key=True)


class Allocation(SQLModel, table=True):
    __table_args__ = (Index("allocation_by_site", "site_id", "ended"), IDS_NEVER_REUSED)
    id: int = Field(primary_key=True)
    site_id: int
    tag: str = Field(unique=True)
    shape: dict[str, Any] = Field(sa_type=JSON)
    walltime: float  # the shape's, or less
    user: str | None = None  # whose Unix account it runs under
    is_test: bool = False
    cost: float  # until it has ended, the most that it can cost
    job_id: str | None = None
    state: str  # wished, submitting, a `towline_sites.Job` state, or ended
    reason: str = ""
    failed_at: str | None = None  # the step at which its submission failed
    output: str | None = None  # its last words, unless it did any work
    retiring: bool = False  # its pilots take no more tasks
    unwanted: float | None = None  # since when
    misses: int = 0  # good listings in a row that lacked it
    pilots: int = 0  # how many have joined
    worked: bool = False
    created: float
    ended: float | None = None


class Pilot(SQLModel, table=True):
    __table_args__ = IDS_NEVER_REUSED
    id: int = Field(primary_key=True)
    name: str = Field(unique=True)  # the id that it gave itself
    token_id: int = Field(index=True)
    owner_id: int
    allocation_id: int | None = None
    site: str
    host: str
    account: str | None = None
    job_id: str | None = None  # as it says itself
    joined: float
    left: float | None = Field(default=None, index=True)
    last_sync: int = 0
    first_time_left: float | None = None
    bound_to: int | None = None  # the user whose bare task it has run
    died: bool = False  # it was taken away before its wall time, and not at our wish
    # For the large inputs and images that tasks share: how long each took to get, and when that was.
    fetched: dict[str, list[float]] | None = Field(default=None, sa_type=JSON(none_as_null=True))
    description: dict[str, Any] = Field(sa_type=JSON)


settings, user_groups, users, tokens = map(table_of, (Setting, UserGroup, User, Token))
bundles, parts, chunks, task_groups, tasks = map(table_of, (Bundle, Part, Chunk, TaskGroup, Task))
attempts, placements, events, blobs, blob_uses = map(table_of, (Attempt, Placement, Event, Blob, BlobUse))
sites, site_bundles, allocations, pilots = map(table_of, (Site, SiteBundle, Allocation, Pilot))
concurrency_limits, seats = map(table_of, (ConcurrencyLimit, Seat))
consents, audit_entries = map(table_of, (Consent, AuditEntry))

# None of such a user's tasks is granted.
IS_STOPPED = users.c.disabled | (users.c.stored_bytes > users.c.max_stored)
