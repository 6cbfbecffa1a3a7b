"""How a GPU's draw and speed fall with its clock, as shares of those at full clock. A model, and no measurement."""

from dataclasses import dataclass, fields
from functools import cached_property

from towline_core.errors import did_you_mean
from towline_core.site_values import Value

_STEPS = 12
# Where a shape does not say, as shares of `max_clock`.
_LOWEST, _RIDGE = 0.4, 0.7
_EXAMPLE = "{ max_clock = 1410 }"


@dataclass(frozen=True)
class GpuModel:
    """Draw is a fixed part, and one that goes with clock times voltage squared. Clocks are in MHz."""

    max_clock: int
    min_clock: int | None = None
    ridge_clock: int | None = None  # the voltage is level up to here, and then rises in a straight line
    ridge_voltage: float = 0.75  # as a share of that at `max_clock`
    fixed_power: float = 0.3  # the share of the full draw that no clock changes
    fixed_time: float = 0.2  # the share of a task's time that no clock changes: memory, transfers and the CPU

    @cached_property
    def clocks(self) -> tuple[int, ...]:
        """Those to choose among, fastest first."""
        lowest = self.min_clock or _LOWEST * self.max_clock
        even = {round(self.max_clock - (self.max_clock - lowest) * step / _STEPS) for step in range(_STEPS + 1)}
        return tuple(sorted(even | {max(round(lowest), self._ridge)}, reverse=True))

    def power(self, clock: float) -> float:
        clock = min(clock, self.max_clock)
        rise = (clock - self._ridge) / (self.max_clock - self._ridge) if clock > self._ridge else 0.0
        voltage = self.ridge_voltage + (1 - self.ridge_voltage) * rise if self._ridge < self.max_clock else 1.0
        return self.fixed_power + (1 - self.fixed_power) * clock / self.max_clock * voltage**2

    def speed(self, clock: float) -> float:
        return 1 / (self.fixed_time + (1 - self.fixed_time) * self.max_clock / min(clock, self.max_clock))

    def clock_for(self, speed: float) -> int | None:
        """The lowest clock that is at least this fast. None if that is the full one."""
        slowed = [clock for clock in self.clocks[1:] if self.speed(clock) >= speed - 1e-9]
        return slowed[-1] if slowed and speed < 1 else None

    def thriftiest_clock(self, gpu_watts: float, other_watts: float) -> int:
        """At which a task takes least energy. What else it draws goes on for longer, which speaks for haste."""
        return min(self.clocks, key=lambda clock: (other_watts + gpu_watts * self.power(clock)) / self.speed(clock))

    @property
    def _ridge(self) -> int:
        return self.ridge_clock or round(_RIDGE * self.max_clock)


def checked_gpu_model(table: Value) -> GpuModel:
    if not isinstance(table.raw, dict):
        raise table.must_be("a table", _EXAMPLE)
    known = [each.name for each in fields(GpuModel)]
    for key, value in table.table().items():
        if key not in known:
            fix = did_you_mean(key, known) or f"The keys of gpu_model are {', '.join(known)}."
            raise value.error(f"unknown key {key!r} in gpu_model", fix)
    given = {key: value for key, value in table.table().items() if value.raw is not None}
    if "max_clock" not in given:
        fix = f"Add it, in MHz, as `nvidia-smi -q -d CLOCK` gives it for graphics: gpu_model = {_EXAMPLE}."
        raise table.error("gpu_model has no max_clock", fix)
    for key, value in given.items():
        (_check_clock if key.endswith("_clock") else _check_share)(value)
    for key in ("min_clock", "ridge_clock"):
        if key in given and given[key].raw > given["max_clock"].raw:
            raise given[key].error(f"{key} is above max_clock", "Check both, which are in MHz.")
    return GpuModel(**{key: value.raw for key, value in given.items()})


def _check_clock(value: Value) -> None:
    if type(value.raw) is not int or not 100 <= value.raw <= 10_000:
        raise value.must_be("a whole number of MHz, from 100 to 10000", "1410")


def _check_share(value: Value) -> None:
    if type(value.raw) not in (int, float) or not 0 <= value.raw <= 1:
        raise value.must_be("a share from 0 to 1", "0.3")
