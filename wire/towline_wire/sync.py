"""The messages between a pilot and its broker. `docs/architecture.md` explains the exchange.

Pilots outlive broker upgrades, so both ends ignore keys that they do not know, and any other change needs a new
PROTOCOL number.
"""

from __future__ import annotations

from typing import Any, Literal, TypedDict

from towline_wire.power import Statement, Watts

PROTOCOL = 1

SYNC_ROUTE = "/v1/pilot/sync"
WAKE_ROUTE = "/v1/pilot/wake"
FAILURE_ROUTE = "/v1/pilot/failure"  # takes {"output": TEXT} from an allocation whose pilot could not start
ZIPAPP_ROUTE = "/v1/pilot/zipapp"  # for allocations whose script cannot carry the pilot
BLOB_ROUTE = "/v1/pilot/{pilot}/tasks/{bundle}/{index}/blobs/{digest}"
UPSTREAM_ROUTE = "/v1/pilot/{pilot}/tasks/{bundle}/{index}/upstream/{parent}"

# Content up to this size rides inside messages and is kept in the database.
INLINE_BYTES = 32 * 1024
# The broker answers a parked wake request within this time, so that proxies and firewalls keep it open.
PARK_SECONDS = 25.0
# A number that no sync reaches. With it a guardian has the last word for its dead pilot.
LAST_SYNC = 2**31 - 1

# A bundle's number, a task's index, and how many times that task has been granted.
GrantId = tuple[int, int, int]

Phase = Literal["working", "draining", "leaving"]

Limit = Literal["memory", "disk", "runtime"]

Outcome = Literal[
    "exited",  # the task's process ended by itself
    "error",  # it could not be started, or the node failed it
    "evicted",  # the pilot had to leave
    "walltime",  # the pilot's time ran out
    "checkpointed",  # it saved its state and exited, and only the broker can start it again
    "stopped",  # by the broker's order
    "returned",  # given back before it started
]


class Payload(TypedDict, total=False):
    """Bytes, given either as `data` (base64) or as the `digest` (SHA-256) of a blob."""

    data: str
    digest: str
    size: int


class UpstreamOutput(TypedDict):
    task: int
    name: str | None  # of a stream's file; None for an archive
    payload: Payload


class UpstreamPage(TypedDict):
    """Outputs of an earlier bundle, which a task takes as inputs."""

    outputs: list[UpstreamOutput]
    next: int | None  # the `first` of the next page
    error: str | None  # why the task cannot have them


class Check(TypedDict):
    """How one thing on a node turned out."""

    verdict: Literal["ok", "absent", "failed"]
    detail: str
    fix: str


class _Abilities(TypedDict, total=False):
    addresses: list[str]  # by which the other nodes of its allocation may reach it
    images: list[str]  # the kinds that it can run: registry, sif and folder; and "ranks", if one for each MPI rank
    shared_paths: list[str]
    orphan_timeout: float  # without a wall time, it stops the tasks that run in place after so long a silence
    job_id: str | None  # of the batch job that it runs in
    stated: Statement
    measured: Watts  # by its meters, as it started


class PilotDescription(_Abilities):
    host: str
    account: str
    resources: list[Any]  # a `Resources`
    walltime: float | None
    containers: bool
    mpi: bool
    attributes: dict[str, Any]  # detected values
    expressions: dict[str, str]  # ClassAd expressions from its owner
    checks: dict[str, Check]  # for `site test`: python, scratch, spool, container and mpi; else empty


class Result(TypedDict, total=False):
    """How a grant ended."""

    grant: GrantId
    outcome: Outcome
    age: float  # seconds since it ended: the two ends' clocks need not agree
    runtime: float
    exit_code: int
    signal: int
    cpu_time: float
    peak_memory: int
    peak_disk: int
    rank_memory: list[int]  # the peak of each MPI rank on this node
    cpu_joules: float  # its share of what the node's meters read, where there are any
    gpu_joules: float
    gpu_clock: int  # MHz, if its GPUs were held to a clock; else they ran at their own
    clock_refusal: str  # why they were not, though its grant named one
    exceeded: Limit  # it was stopped for this, and `error` says by how much
    blames_node: bool  # `error` is the node's or its runtime's fault, so the task may fare better elsewhere
    error: str  # why the task counts as failed, whatever its exit code
    stdout: Payload
    stderr: Payload
    files: Payload  # an archive of the outputs
    more_files: list[Payload]  # those of a gang's other nodes, as the broker gathers them
    missing: list[str]  # the declared outputs that one node of a gang lacks
    left_behind: list[str]
    checkpoint: list[Payload]  # the latest that the broker has not acknowledged: an archive from each node


class Checkpoint(TypedDict):
    """Of a task that goes on. It is sent only after its upload, and after the one before was acknowledged."""

    grant: GrantId
    archive: Payload


class Inventory(TypedDict):
    """All that a pilot is and holds. It sends this at first, and whenever a reply may have been lost."""

    description: PilotDescription
    grants: list[GrantId]  # not ended yet


class Peek(TypedDict):
    """Somebody follows a running task, and has seen this many bytes of its output and of its errors."""

    id: str
    grant: GrantId
    offsets: tuple[int, int]


class Glimpse(TypedDict):
    id: str
    pieces: list[tuple[int, str]]  # for each stream, an offset and base64; empty if the task is not running


class _News(TypedDict, total=False):
    glimpses: list[Glimpse]
    checkpoints: list[Checkpoint]
    cached: list[str]  # the keys of the large inputs and images that it has, when those have changed
    measured: Watts  # lately, from time to time
    fetched: dict[str, float]  # of those, the new ones, with the seconds that each took to get
    evicted: bool  # its site is taking its node back, ahead of its wall time


class SyncRequest(_News):
    protocol: int
    pilot: str
    number: int
    applied: int  # the number of the last sync whose reply was applied
    epoch: str | None
    phase: Phase
    time_left: float | None
    relayed: bool  # it has come through a relay
    resting: str | None  # why it takes no task for now, such as "its owner is using it"
    inventory: Inventory | None
    started: list[tuple[GrantId, float]]  # each with the seconds since it started
    ended: list[Result]
    templates: list[int]  # the parts whose templates the pilot has


class _Terms(TypedDict, total=False):
    keep: float  # for so many seconds, though it has no room yet, so that their inputs arrive meanwhile
    gpu_clock: int  # MHz. The node takes the nearest that its GPUs have, and not a lower one if it can help it.


class Grants(_Terms):
    """Tasks of one part that ask for the same resources."""

    bundle: int
    owner: int
    part: int | None  # None: the template is for these tasks alone
    template: Any  # a `Command` with holes; None if the pilot has it
    resources: list[Any]
    tasks: list[tuple[int, int, int, list[Any]]]  # index, grant count, attempt number, item row


class SyncReply(TypedDict, total=False):
    """With `send_inventory` the broker has taken in nothing. Otherwise it has committed the whole request."""

    send_inventory: bool
    epoch: str
    lease: float
    site: str
    grants: list[Grants]
    stop: list[GrantId]
    give_back: list[GrantId]  # unless they have started
    peeks: list[Peek]
    stay: bool  # however long it has been idle, since other nodes of its allocation are not
    lull: float  # for so many seconds after this sync, starts alone need no other
    leave: bool  # hand everything back, and exit


def payloads(result: Result) -> list[Payload]:
    given = (result.get("stdout"), result.get("stderr"), result.get("files"), *result.get("more_files", ()))
    return [payload for payload in (*given, *result.get("checkpoint", ())) if payload]
