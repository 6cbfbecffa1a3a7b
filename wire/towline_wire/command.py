"""What a pilot is told of one task."""

from __future__ import annotations

from typing import Literal, TypedDict

from towline_wire.gang import Gang
from towline_wire.sync import Payload


class Input(TypedDict, total=False):
    """A blob of the broker's, or else a URL that the node fetches."""

    name: str  # relative to the task's folder; empty to put a folder's contents right there
    kind: Literal["file", "program", "archive"]  # only the node can tell whether a URL names a folder
    digest: str
    url: str


class Upstream(TypedDict):
    """Outputs of an earlier bundle, as inputs."""

    bundle: int
    each: bool  # only those of the task with the same index
    names: list[str]  # of files and folders; empty for all
    into: str  # a folder within the task's, or empty
    numbered: bool  # each task's go in a folder that is named by its index


class S3Access(TypedDict, total=False):
    """Without a key, requests go unsigned."""

    key_id: str
    secret: str
    token: str
    region: str
    endpoint: str


class Registered(TypedDict, total=False):
    """What the submitter knew of an image in a registry."""

    pinned: str  # its name with its digest
    login: str  # the digest of a blob that holds the credentials for it


class Destination(TypedDict, total=False):
    """Where a task's outputs go, with paths as the submission wrote them. `towline_wire.layout` reads it."""

    folder: str
    stdout: str | None
    stderr: str | None
    outputs: list[str] | None
    remaps: list[list[str]]
    preserve_relative_paths: bool
    output_destination: str | None
    shared: list[str]  # folders of the submitter's in which the node writes the files itself
    protected: list[str]  # files there that no undeclared output may replace
    since: int  # when the bundle was submitted, in nanoseconds; older files there may be replaced


class Checkpointing(TypedDict, total=False):
    """When a task's state is saved, and which files hold it."""

    exit_code: int | None  # after which it is started again
    on_evict: bool
    interval: float | Literal["auto"] | None  # seconds between copies of its files, or between signals
    risks: list[tuple[float, float]]  # from the broker: from each age on, the deaths a second of such pilots
    signal: str | None  # a name, such as SIGUSR1: the numbers differ between systems
    files: list[str] | None  # None: its declared outputs, or else all that is new or changed


class Command(TypedDict, total=False):
    """What a pilot needs to know to run one task."""

    executable: str
    staged: bool  # the executable is one of the inputs
    args: list[str]
    env: dict[str, str]
    inherited_env: dict[str, str]
    inputs: list[Input]
    upstream: list[Upstream]
    stdin: str | None
    merge_streams: bool
    outputs: list[str] | None  # None: every new or changed file at the top of the task's folder
    folder: str | None  # run in this folder of the node, and collect no files
    image: str | Input | None  # a registry's URL, a path on the node, or one to fetch as an input
    registered: dict[str, Registered]  # by the image's URL
    setup: str | None  # shell lines whose environment the task gets
    destination: Destination  # only if the node itself sends some output on its way
    binds: list[str]  # folders of the node that a container must see
    s3: str | None  # the digest of an `S3Access`, so that no template holds a secret
    plugins: dict[str, Input]  # the submitter's own transfer plugins, by scheme
    mpi_ranks: int | None  # on this node
    gang: Gang  # from the broker, for a task that spans nodes
    max_runtime: float | None  # seconds; a restart after a checkpoint begins them anew
    kill_signal: str | None
    vacate_time: float | None  # seconds between that signal and KILL
    checkpointing: Checkpointing | None
    checkpoint: list[Payload]  # from the broker: the saved state to go on from
    calls: str  # base64: the order for a warm worker, as `towline_wire.calls` explains
    secrets: str | None  # the digest of a JSON object of variables
