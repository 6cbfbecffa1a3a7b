"""A site: a source of allocations, and the shapes of allocation that may be asked of it."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from towline_core.gpu_model import GpuModel
from towline_core.power import RENEWABLE_CARBON, Power, Rate
from towline_core.site_keys import shape_fields, site_fields
from towline_core.site_values import Value
from towline_core.wording import counted
from towline_wire.units import format_duration, format_size

Attribute = bool | int | float | str | list[bool | int | float | str]

BATCH_KINDS = ("slurm", "pbs", "torque", "gridengine", "lsf")
KINDS = (*BATCH_KINDS, "kubernetes", "ec2", "ssh")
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
        return Shape(**shape_fields(Value(data, ("shapes",))))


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
        fields = site_fields(Value(data))
        fields["shapes"] = tuple(Shape(**shape) for shape in fields["shapes"])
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
