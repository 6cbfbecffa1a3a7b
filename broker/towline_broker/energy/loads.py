"""What an attempt drew: by its result where it was measured, and else by its holding's watts."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from towline_core.power import Power
from towline_wire.resources import Resources


class Drawn(NamedTuple):
    watts: float = 0.0
    measured_watts: float = 0.0
    is_partial: bool = True


def drawn_by(power: Power, size: Resources, result: Mapping[str, Any], seconds: float, gpu_power: float = 1.0) -> Drawn:
    measured = estimated = 0.0
    is_partial = False
    for key, draw, count, share in (
        ("cpu_joules", power.cpu, size.cpus, 1.0),
        ("gpu_joules", power.gpu, size.gpus, gpu_power),
    ):
        if key in result and seconds:
            measured += result[key] / seconds
        elif draw:
            estimated += draw.watts(count, count, share)
        elif count:
            is_partial = True
    return Drawn(measured + estimated, measured, is_partial)
