"""A site: a source of allocations, and the shapes of allocation that may be asked of it."""

import re
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from towline_core import site_values
from towline_core.errors import did_you_mean
from towline_core.gpu_model import GpuModel, checked_gpu_model
from towline_core.power import RENEWABLE_CARBON, Power, Rate
from towline_core.site_values import Value
from towline_core.wording import counted
from towline_wire.units import format_duration, format_size

Attribute = bool | int | float | str | list[bool | int | float | str]
_Checks = dict[str, Callable[[Value], Any]]

BATCH_KINDS = ("slurm", "pbs", "torque", "gridengine", "lsf")
KINDS = (*BATCH_KINDS, "kubernetes", "ec2", "ssh")
MPI_LAUNCHERS = ("mpiexec", "srun-pmi2", "srun-pmix")
# Other packages add kinds under this group of entry points.
KINDS_GROUP = "towline.sites"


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
    reservation_start: float | None = None  # Unix seconds
    reservation_end: float | None = None
    directives: tuple[str, ...] = ()  # further options of the batch command
    price: float | None = None  # of one node for an hour
    watts: float | None = None  # of its CPUs and their share of the node when all are busy, without the GPUs
    idle_watts: float | None = None
    gpu_watts: float | None = None  # of each GPU, busy at its full clock
    gpu_idle_watts: float | None = None
    gpu_model: GpuModel | None = None
    options: dict[str, Any] = field(default_factory=dict, hash=False)  # the adapter's own

    @property
    def power(self) -> Power:
        return Power.stated(self.cpus, self.watts, self.idle_watts, self.gpu_watts, self.gpu_idle_watts)

    def describe(self) -> str:
        """Such as `2 nodes of 8 CPUs, 32 GB, 1 GPU for 2h in queue gpu`."""
        resources = [counted(self.cpus, "CPU")]
        if self.memory:
            resources.append(format_size(self.memory))
        if self.gpus:
            resources.append(counted(self.gpus, "GPU"))
        nodes = f"{self.nodes} nodes of " if self.nodes > 1 else ""
        queue = f" in queue {self.queue}" if self.queue else ""
        reservation = f" in reservation {self.reservation}" if self.reservation else ""
        return f"{nodes}{', '.join(resources)} for {format_duration(self.walltime)}{queue}{reservation}"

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
    ssh: str | None = None  # where the batch commands are, if not here
    ssh_options: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()  # of a site of the kind "ssh"
    setup: str | None = None  # bash lines, run on each node before its pilot
    scratch: str | None = None
    spool: str | None = None  # where a pilot that is cut off leaves its results
    image_cache: str | None = None  # where the site's pilots share images
    shared_paths: tuple[str, ...] = ()  # folders that the nodes have in common with submitters
    mpi: str = "mpiexec"  # one of `MPI_LAUNCHERS`
    broker_url: str | None = None  # the broker as this site's nodes reach it
    python: str | None = None
    start: str | None = None  # a ClassAd expression: which tasks the site takes
    max_allocations: int = 10
    idle_timeout: float = 120.0
    orphan_timeout: float = 7200.0
    spread_after: float | None = None  # how long allocations may be queued elsewhere before this site is asked too
    max_spend: float | None = None  # in any 30 days, in the unit of the shapes' prices
    forecast: str | None = None  # a file or a URL
    carbon: float | None = None  # the grid's g/kWh, where no forecast says
    energy_price: float | None = None  # of a kWh from the grid, likewise
    renewable_carbon: float = RENEWABLE_CARBON  # of the site's own supply
    renewable_price: float | None = None
    gpu_clocks: bool = False  # whether tasks may run at a lower clock
    run_as: Literal["user"] | None = None
    users: tuple[str, ...] = ()
    share: Literal["trusted"] | None = None
    attributes: dict[str, Attribute] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)  # the adapter's own

    @property
    def is_paid(self) -> bool:
        return self.kind == "ec2" or any(shape.price for shape in self.shapes)

    @property
    def grid_rate(self) -> Rate:
        return Rate(self.carbon, self.energy_price)

    @property
    def renewable_rate(self) -> Rate:
        return Rate(self.renewable_carbon, self.renewable_price)

    def to_dict(self) -> dict[str, Any]:
        lists = {key: list(getattr(self, key)) for key in ("users", "ssh_options", "hosts", "shared_paths")}
        return asdict(self) | {"shapes": [shape.to_dict() for shape in self.shapes], **lists}

    @staticmethod
    def from_dict(data: object) -> "SiteSpec":
        """The inverse of `to_dict`. Raises `InputError` for anything that a site file could not have said."""
        fields = _checked(Value(data), _SITE, {"name": 'name = "cluster"', "kind": 'kind = "slurm"', "shapes": _ASK})
        spec = SiteSpec(**fields)
        _check_together(spec, Value(data))
        return spec


def _check_together(spec: SiteSpec, site: Value) -> None:
    if spec.kind == "ssh" and not spec.hosts:
        raise site.error('a site of the kind "ssh" needs hosts', 'Add hosts = ["alice@box1", "alice@box2"].')
    if spec.hosts and spec.kind != "ssh":
        raise site.child("hosts").error('only kind = "ssh" has hosts', 'Name a login node as ssh = "alice@host".')
    if spec.kind in KINDS and spec.kind not in BATCH_KINDS:
        for key in ("ssh", "run_as"):
            if getattr(spec, key):
                fix = "Remove it." + (' A jump host goes in ssh_options = ["-J", "host"].' if spec.hosts else "")
                raise site.child(key).error(f'kind = "{spec.kind}" takes no {key}', fix)
    if spec.ssh_options and not (spec.ssh or spec.hosts):
        raise site.child("ssh_options").error("there are ssh_options, but no ssh", 'Add ssh = "alice@host".')
    if spec.mpi != "mpiexec" and spec.kind in KINDS and spec.kind != "slurm":
        raise site.child("mpi").error(f'kind = "{spec.kind}" has no srun', 'Use mpi = "mpiexec".')
    if spec.max_spend is not None and any(shape.price is None for shape in spec.shapes):
        fix = "Give each shape what one node costs for an hour, such as price = 0.10."
        raise site.child("max_spend").error("max_spend needs a price on every shape", fix)
    if spec.kind in BATCH_KINDS:
        tables = [site, *(site.child("shapes").child(index) for index in range(len(spec.shapes)))]
        for table in (table for table in tables if table.raw.get("options")):
            raise table.child("options").error(f"{spec.kind} has no options", "Use a shape's directives instead.")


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
    return did_you_mean(synonym, checks) or f"The keys here are {', '.join(checks)}."


def _shape(table: Value) -> Shape:
    shape = Shape(**_checked(table, _SHAPE, {"cpus": "cpus = 8", "walltime": 'walltime = "2h"'}))
    start, end = shape.reservation_start, shape.reservation_end
    if (start or end) and not shape.reservation:
        raise table.error("this shape has a reservation's window, but not its name", 'Add reservation = "name".')
    if start and end and end <= start:
        raise table.child("reservation_end").error("the reservation ends before it starts", "Check both times.")
    site_values.check_idle_draw(table, "watts", "idle_watts")
    site_values.check_idle_draw(table, "gpu_watts", "gpu_idle_watts")
    return shape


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


def _launcher(value: Value) -> str:
    if value.text('"mpiexec"') not in MPI_LAUNCHERS:
        fix = did_you_mean(value.raw, MPI_LAUNCHERS) or f"The launchers are {', '.join(MPI_LAUNCHERS)}."
        raise value.error(f"unknown mpi {value.raw!r}", fix)
    return value.text()


def _kind(value: Value) -> str:
    """Any name will do here, so that a stored site still opens after its adapter has been uninstalled."""
    if not re.fullmatch(r"[\w.-]{1,64}", value.text('"slurm"'), re.ASCII):
        raise value.must_be("the name of a kind of site", '"slurm"')
    return value.text()


_ASK = 'a [[shapes]] line, and below it cpus = 8 and walltime = "2h"'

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
    "host": "ssh",
    "login": "ssh",
    "budget": "max_spend",
    "cost": "price",
    "power": "watts",
    "tdp": "watts",
    "carbon_intensity": "carbon",
    "co2": "carbon",
    "electricity_price": "energy_price",
    "gpu_freq": "gpu_clocks",
}

_SHAPE: _Checks = {
    "cpus": lambda value: value.count(1),
    "walltime": Value.seconds,
    "memory": Value.memory,
    "gpus": lambda value: value.count(0),
    "nodes": lambda value: value.count(1),
    **dict.fromkeys(("queue", "account", "qos", "constraint", "reservation"), Value.filled_text),
    **dict.fromkeys(("reservation_start", "reservation_end"), Value.moment),
    "directives": lambda value: value.each(site_values.directive, '["--exclusive"]'),
    "price": Value.money,
    **dict.fromkeys(("watts", "idle_watts", "gpu_watts", "gpu_idle_watts"), site_values.watts),
    "gpu_model": checked_gpu_model,
    "options": site_values.options,
}

_SITE: _Checks = {
    "name": site_values.site_name,
    "kind": _kind,
    "shapes": _shapes,
    "ssh": site_values.ssh_destination,
    "ssh_options": site_values.ssh_options,
    "hosts": site_values.hosts,
    "setup": lambda value: value.text('"module load gcc; module load python"'),
    "scratch": site_values.node_folder,
    "spool": site_values.node_folder,
    "broker_url": site_values.broker_url,
    "python": Value.filled_text,
    "start": site_values.expression,
    "max_allocations": lambda value: value.count(1),
    "idle_timeout": Value.seconds,
    "orphan_timeout": Value.seconds,
    "spread_after": Value.seconds,
    "max_spend": Value.money,
    **dict.fromkeys(("carbon", "renewable_carbon"), site_values.carbon),
    **dict.fromkeys(("energy_price", "renewable_price"), site_values.energy_price),
    "gpu_clocks": Value.flag,
    "run_as": site_values.just("user"),
    "users": lambda value: value.each(Value.filled_text, '["alice", "bob"]'),
    "share": site_values.just("trusted"),
    "attributes": _attributes,
    "options": site_values.options,
    "image_cache": site_values.node_folder,
    "shared_paths": lambda value: value.each(site_values.shared_folder, '["/data"]'),
    "mpi": _launcher,
    "forecast": site_values.forecast,
}
