"""A bundle as its submitter described it, before any file has been looked at or uploaded."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Required, TypedDict

from towline_core.errors import InputError, Position
from towline_wire.command import Checkpointing, Upstream
from towline_wire.template import Row, compile_template

MAX_TASKS = 20_000_000
MAX_GROUPS = 20_000  # different sets of needs in one bundle
MAX_PARENTS = 1000
ATTENDANCE_SECONDS = 30.0  # an open bundle whose client is silent for so long is no longer active
MOST_PROTECTED_IN_OPEN = 1000  # scripts and submit files of a bundle that grows


class TaskDescription(TypedDict, total=False):
    """One task. A key is absent, or None, where the submitter set nothing. Paths are as written."""

    executable: Required[str]  # relative to the bundle's folder; empty for an image's own entry point
    transfer_executable: bool | None
    args: list[str]
    env: dict[str, str]
    inherited_env: dict[str, str]  # from `getenv`; `env` beats it
    initialdir: str | None  # relative to the bundle's folder; the paths below are relative to it
    stdin: str | None
    stdout: str | None
    stderr: str | None
    log: str | None
    # A task's place in its DAG node, and that node's size. Other nodes' files it replaces, as under DAGMan.
    peers: tuple[str, int]
    inputs: list[str]  # a trailing slash means a folder's contents
    upstream: list[Upstream]
    outputs: list[str] | None  # None means every new or changed file at the top of the task's folder
    remaps: list[list[str]]  # pairs: an output's name, and where it lands
    preserve_relative_paths: bool
    in_place: bool  # `should_transfer_files = NO`
    container: str | None
    container_scheme_implied: bool  # `docker://` was put before a `docker_image` that lacked it
    transfer_container: bool | None
    mpi_ranks: int | None
    mpi_ranks_per_node: int | None
    setup: str | None  # shell lines
    output_destination: str | None  # a URL, below which the outputs and streams go
    plugins: dict[str, str]  # schemes to the submitter's own transfer plugins
    s3: dict[str, str | None]  # access_key_id_file, secret_access_key_file and region
    secrets: dict[str, dict[str, str]]  # by variable: its `value`, its `file`, or neither for the submitter's own
    checkpointing: Checkpointing
    kill_signal: str | None
    vacate_time: float | None  # seconds

    # A string is a ClassAd expression in HTCondor's unit: MB for memory, KB for disk.
    cpus: int | str | None
    gpus: int | float | str | None  # a float is a share of one
    memory: int | str | None  # bytes
    disk: int | str | None  # bytes
    retry_memory: list[int]  # bytes
    expected_runtime: float | None  # seconds
    max_runtime: float | None
    finish_by: float | None  # as `towline_core.deadlines` gives it
    optimize: str | None
    requirements: str | None
    rank: str | None
    attributes: dict[str, str]  # names to ClassAd expressions
    sites: list[str] | None
    priority: int | None
    concurrency_limits: dict[str, float]  # lower-case names to the amount that one task uses
    max_materialize: int | None
    hold: bool

    max_retries: int | None
    success_exit_code: int | None
    hold_after_failures: int | None
    duplicate_stragglers: bool
    # ClassAd expressions under HTCondor's lower-case keys: retry_until, on_exit_remove, on_exit_hold,
    # on_exit_hold_reason, on_exit_hold_subcode, periodic_hold, periodic_hold_reason, periodic_hold_subcode,
    # periodic_release and periodic_remove.
    policy: dict[str, str]


@dataclass
class Part:
    """Tasks that share a template: a `TaskDescription` with holes (`towline_wire.template`)."""

    template: dict[str, Any]
    first: int  # the index of its first task in the bundle
    count: int
    rows: list[Row] | None = None  # one for each task; None if the template reads no column
    origins: dict[str, Position] = field(default_factory=dict)  # where each key of the template was set

    def fill(self, template: Any) -> Iterator[Any]:
        """The value of this part's template, or of any piece of it, for each task in order."""
        fill = compile_template(template)
        for offset in range(self.count):
            yield fill(self.first + offset, self.rows[offset] if self.rows else ())


class Parent(NamedTuple):
    """An earlier bundle that must be done first."""

    bundle: int
    each: bool = False  # a task waits only for the one with its own index
    takes_outputs: bool = False


@dataclass
class BundleDescription:
    parts: list[Part]
    folder: Path  # absolute: where relative paths start
    name: str | None = None
    on_finish: str | None = None
    sources: list[Path] = field(default_factory=list)  # absolute: the submit file, its includes and its item lists
    reads_number: bool = False  # whether `$(Cluster)` was used, so that another number would change the parts
    warnings: list[str] = field(default_factory=list)
    refusals: list[InputError] = field(default_factory=list)  # why it must not run; a dry run only warns of these
    lateness: InputError | None = None  # a deadline has passed, which stops new work but none that is under way
    parents: list[Parent] = field(default_factory=list)

    @property
    def count(self) -> int:
        return sum(part.count for part in self.parts)
