"""What pilots say of the power that they draw."""

from typing import TypedDict

# What an idle CPU is taken to draw, as a share of a busy one, where nobody has said.
IDLE_SHARE = 0.3


class Watts(TypedDict, total=False):
    """As a shape's keys: the first two for all of a pilot's CPUs together, and the others for each GPU."""

    watts: float
    idle_watts: float
    gpu_watts: float
    gpu_idle_watts: float


class Statement(Watts, total=False):
    """By the owner of a pilot that has no site."""

    carbon: float
    energy_price: float
