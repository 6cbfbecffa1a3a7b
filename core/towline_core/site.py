"""A site: a source of allocations, and the shapes of allocation that may be asked of it."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from towline_core import site_values
from towline_core.errors import did_you_mean
from towline_core.site_values import Value
from towline_core.wording import counted
from towline_wire.units import format_duration, format_size

Attribute = bool | int | float | str | list[bool | int | float | str]
_Checks = dict[str, Callable[[Value], Any]]


@dataclass(frozen=True)
class Shape:
    """One kind of allocation. `cpus`, `memory` and `gpus` are per node."""

    cpus: int
    walltime: float  # seconds
    memory: int | None = None  # bytes; None takes the cluster's default
    gpus: int = 0
    nodes: int = 1
    queue: str | None = None
    account: str | None = None
    qos: str | None = None
    constraint: str | None = None
    reservation: str | None = None
    directives: tuple[str, ...] = ()  # further options of the batch command

    def describe(self) -> str:
        """Such as `2 nodes of 8 CPUs, 32 GB, 1 GPU for 2h in queue gpu`."""
        resources = [counted(self.cpus, "CPU")]
        if self.memory:
            resources.append(format_size(self.memory))
        if self.gpus:
            resources.append(counted(self.gpus, "GPU"))
        nodes = f"{self.nodes} nodes of " if self.nodes > 1 else ""
        queue = f" in queue {self.queue}" if self.queue else ""
        return f"{nodes}{', '.join(resources)} for {format_duration(self.walltime)}{queue}"

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"directives": list(self.directives)}

    @staticmethod
    def from_dict(data: object) -> "Shape":
        return _shape(Value(data, ("shapes",)))


@dataclass(frozen=True)
class SiteSpec:
    name: str
    kind: str
    shapes: tuple[Shape, ...]
    setup: str | None = None  # bash lines, run on each node before its pilot
    scratch: str | None = None
    broker_url: str | None = None  # the broker as this site's nodes reach it
    python: str | None = None
    start: str | None = None  # a ClassAd expression: which tasks the site takes
    max_allocations: int = 10
    idle_timeout: float = 120.0
    orphan_timeout: float = 7200.0
    users: tuple[str, ...] = ()
    share: Literal["trusted"] | None = None
    attributes: dict[str, Attribute] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"shapes": [shape.to_dict() for shape in self.shapes], "users": list(self.users)}

    @staticmethod
    def from_dict(data: object) -> "SiteSpec":
        """The inverse of `to_dict`. Raises `InputError` for anything that a site file could not have said."""
        fields = _checked(Value(data), _SITE, {"name": 'name = "cluster"', "kind": 'kind = "slurm"', "shapes": _ASK})
        fields.pop("mpi", None)  # its one accepted value is what pilots do anyway
        return SiteSpec(**fields)


def _checked(table: Value, checks: _Checks, required: dict[str, str]) -> dict[str, Any]:
    """The table's values after their checks. `required` gives an example for each key that must be there."""
    fields = {}
    for key, value in table.table().items():
        if key not in checks:
            raise value.error(*_misplaced(key) or (f"unknown key {key!r}", _suggestion(key, checks)))
        if value.raw is not None:
            fields[key] = checks[key](value)
    for key, example in required.items():
        if key not in fields:
            raise table.error(f"this {'shape' if checks is _SHAPE else 'site'} has no {key}", f"Add {example}.")
    return fields


def _misplaced(key: str) -> tuple[str, str] | None:
    """The cause and the fix, if the key belongs in another table. In TOML a table runs on until the next one."""
    if key in _SHAPE:
        return f"{key} belongs to a shape", "Move it below a [[shapes]] line."
    if key in _SITE:
        return f"{key} belongs to the site, but stands in a table", "Move it above the first [table] or [[table]] line."
    return None


def _suggestion(key: str, checks: _Checks) -> str:
    synonym = _SYNONYMS.get(key.lower().replace("-", "_"), key)
    known = [name for name in checks if name not in _UNSUPPORTED]
    return did_you_mean(synonym, known) or f"The keys here are {', '.join(known)}."


def _shape(table: Value) -> Shape:
    return Shape(**_checked(table, _SHAPE, {"cpus": "cpus = 8", "walltime": 'walltime = "2h"'}))


def _shapes(value: Value) -> tuple[Shape, ...]:
    if isinstance(value.raw, dict):
        raise value.error("shapes is a single table, but must be a list", "Start each shape with the line [[shapes]].")
    shapes = value.each(_shape, '[{ cpus = 8, walltime = "2h" }]')
    if not shapes:
        raise value.error("this site has no shapes", f"Add {_ASK}.")
    return shapes


def _attributes(table: Value) -> dict[str, Attribute]:
    for key, value in table.table().items():
        if mistake := _misplaced(key):
            raise value.error(*mistake)
    return site_values.attributes(table)


def _one_of(supported: tuple[str, ...], unsupported: tuple[str, ...]) -> Callable[[Value], str]:
    def check(value: Value) -> str:
        if value.text(f'"{supported[0]}"') in supported:
            return value.text()
        choices = " or ".join(f'"{choice}"' for choice in supported)
        fix = f"Only {value.key} = {choices} is available."
        if value.raw in unsupported:
            raise value.error(f'this version does not support {value.key} = "{value.raw}"', fix)
        raise value.error(f"unknown {value.key} {value.raw!r}", did_you_mean(value.raw, supported) or fix)

    return check


def _refuse(value: Value) -> None:
    raise value.error(f"this version does not support {value.key}", f"Remove it. {_UNSUPPORTED[value.key]}")


_ASK = 'a [[shapes]] line, and below it cpus = 8 and walltime = "2h"'

_UNSUPPORTED = {
    "ssh": "Run Towline where the batch commands are, such as on the cluster's login node.",
    "ssh_options": "Run Towline where the batch commands are, such as on the cluster's login node.",
    "spool": "A pilot that is cut off keeps its results until orphan_timeout.",
    "shared_paths": "Tasks can use shared storage through should_transfer_files = NO.",
    "run_as": "Allocations run under the broker's Unix account.",
    "forecast": "Allocations are asked for as soon as tasks wait.",
}

# What batch systems call the same things.
_SYNONYMS = {
    "partition": "queue",
    "time": "walltime",
    "time_limit": "walltime",
    "mem": "memory",
    "cores": "cpus",
    "cpus_per_task": "cpus",
    "gres": "gpus",
    "project": "account",
    "type": "kind",
    "scheduler": "kind",
}

_SHAPE: _Checks = {
    "cpus": lambda value: value.count(1),
    "walltime": Value.seconds,
    "memory": Value.memory,
    "gpus": lambda value: value.count(0),
    "nodes": lambda value: value.count(1),
    **dict.fromkeys(("queue", "account", "qos", "constraint", "reservation"), Value.filled_text),
    "directives": lambda value: value.each(site_values.directive, '["--exclusive"]'),
}

_SITE: _Checks = {
    "name": site_values.site_name,
    "kind": _one_of(("slurm", "pbs", "torque", "gridengine", "lsf"), ("kubernetes", "ec2", "ssh")),
    "shapes": _shapes,
    "setup": lambda value: value.text('"module load gcc; module load python"'),
    "scratch": site_values.node_folder,
    "broker_url": site_values.broker_url,
    "python": Value.filled_text,
    "start": site_values.expression,
    "max_allocations": lambda value: value.count(1),
    "idle_timeout": Value.seconds,
    "orphan_timeout": Value.seconds,
    "users": lambda value: value.each(Value.filled_text, '["alice", "bob"]'),
    "share": site_values.sharing,
    "attributes": _attributes,
    "mpi": _one_of(("mpiexec",), ("srun-pmi2", "srun-pmix")),
    **dict.fromkeys(_UNSUPPORTED, _refuse),
}
