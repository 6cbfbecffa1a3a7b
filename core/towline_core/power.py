"""What a node draws by its stated watts, and what that energy emits and costs. Plain values, with no clock or store."""

from dataclasses import dataclass

from towline_wire.power import IDLE_SHARE

JOULES_PER_WH = 3600.0
JOULES_PER_KWH = 1000 * JOULES_PER_WH

# Assumed where a site does not say: a GPU's idle draw as a share of its busy one, and g/kWh for building a solar plant.
GPU_IDLE_SHARE = 0.15
RENEWABLE_CARBON = 40.0


@dataclass(frozen=True)
class Draw:
    """The watts of one unit, which is a CPU with its share of the node, or a GPU."""

    busy: float
    idle: float

    def watts(self, held: float, working: float, power: float = 1.0) -> float:
        """Of `held` units, of which `working` are busy at the share `power` of their full draw."""
        return (held - working) * self.idle + working * max(self.idle, self.busy * power)


@dataclass(frozen=True)
class Power:
    """What one node of a shape draws. None is unknown."""

    cpu: Draw | None = None
    gpu: Draw | None = None

    @staticmethod
    def stated(
        cpus: int,
        watts: float | None,
        idle_watts: float | None = None,
        gpu_watts: float | None = None,
        gpu_idle_watts: float | None = None,
    ) -> "Power":
        """`watts` is for all the CPUs together, and `gpu_watts` for each GPU."""
        return Power(
            Draw(watts / cpus, (idle_watts or IDLE_SHARE * watts) / cpus) if watts else None,
            Draw(gpu_watts, gpu_idle_watts or GPU_IDLE_SHARE * gpu_watts) if gpu_watts else None,
        )

    def busy_watts(self, cpus: float, gpus: float, gpu_power: float = 1.0) -> float | None:
        """Of a task. `gpu_power` is the share of their full draw that its GPUs take at its clock."""
        if self.cpu is None or (gpus and self.gpu is None):
            return None
        return self.cpu.watts(cpus, cpus) + (self.gpu.watts(gpus, gpus, gpu_power) if self.gpu else 0.0)

    def idle_watts(self, cpus: float, gpus: float) -> float | None:
        if self.cpu is None or (gpus and self.gpu is None):
            return None
        return self.cpu.watts(cpus, 0) + (self.gpu.watts(gpus, 0) if self.gpu else 0.0)


@dataclass(frozen=True)
class Rate:
    """What one kWh emits, in grams, and costs. None is unknown."""

    carbon: float | None = None
    price: float | None = None


def blend(grid: Rate, renewable: Rate, renewable_watts: float, drawn_watts: float) -> Rate:
    """A site uses its own supply first, and all who draw there share it alike. Unpriced, it costs as the grid does."""
    share = min(1.0, renewable_watts / drawn_watts) if drawn_watts > 0 else 0.0
    price = grid.price if renewable.price is None else renewable.price
    return Rate(_mixed(grid.carbon, renewable.carbon, share), _mixed(grid.price, price, share))


def _mixed(grid: float | None, own: float | None, share: float) -> float | None:
    if share in (0.0, 1.0):
        return own if share else grid
    return None if grid is None or own is None else grid + share * (own - grid)
