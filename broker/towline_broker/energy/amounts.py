"""Energy as it is added up, and as users read it: with how it is known, and never 0 for unknown."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

# Less than this is what rounding leaves when something is taken back.
_TRACE_WH, _TRACE_SECONDS, _TRACE_SHARE = 1e-9, 1e-3, 1e-6


class Energy(NamedTuple):
    """An attempt keeps its own as a JSON list, in this order."""

    wh: float = 0.0
    measured_wh: float = 0.0
    grams: float = 0.0
    cost: float = 0.0
    unmetered_seconds: float = 0.0  # for which the draw of some CPU or GPU is unknown
    wh_without_carbon: float = 0.0
    wh_without_price: float = 0.0


def total(each: Iterable[Iterable[float]]) -> Energy:
    return Energy(*map(sum, zip(*each, strict=True)))


def figures(energy: Energy) -> dict[str, Any]:
    """`lacks` names what is unknown for a part of it, or all, so that the figures are too low or missing."""
    wh = energy.wh
    if wh < _TRACE_WH:
        lacks = ["watts"] * (energy.unmetered_seconds > _TRACE_SECONDS)
        return {"wh": None, "co2_grams": None, "cost": None, "energy": "unknown", "lacks": lacks}
    measured, no_carbon, no_price = (
        part / wh for part in (energy.measured_wh, energy.wh_without_carbon, energy.wh_without_price)
    )
    is_lacking = {
        "watts": energy.unmetered_seconds > _TRACE_SECONDS,
        "carbon": no_carbon > _TRACE_SHARE,
        "price": no_price > _TRACE_SHARE,
    }
    return {
        "wh": significant(wh),
        "co2_grams": significant(energy.grams) if no_carbon < 1 - _TRACE_SHARE else None,
        "cost": significant(energy.cost) if no_price < 1 - _TRACE_SHARE else None,
        "energy": "estimated" if measured < _TRACE_SHARE else "mixed" if measured < 1 - _TRACE_SHARE else "measured",
        "lacks": [name for name, lacking in is_lacking.items() if lacking],
    }


def energy_in(amounts: Mapping[str, float]) -> Energy:
    return Energy(*(amounts.get(name, 0.0) for name in Energy._fields))


def significant(amount: float) -> float:
    return float(f"{amount:.6g}")
