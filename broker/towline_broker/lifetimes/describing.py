"""The estimates in figures and in plain words, for `site show`, the dashboard and `why`."""

from typing import Any

from towline_broker.lifetimes.estimates import Estimate, Wait
from towline_broker.lifetimes.history import site_estimates
from towline_broker.sites.registry import KnownSite
from towline_broker.store.writer import Tx
from towline_core.site import Shape
from towline_core.wording import counted
from towline_wire.units import format_duration

# The ages at which the survival curve is given, in mean lifetimes.
_CURVE = (0.25, 0.5, 1.0, 1.5, 2.0, 3.0)


def describe_estimates(tx: Tx, site: KnownSite) -> list[dict[str, Any]]:
    """For each shape that has a history."""
    known = site_estimates(tx, site)
    return [_describe(shape, known[shape]) for shape in site.spec.shapes if shape in known]


def roughly(seconds: float) -> str:
    unit = 1 if seconds < 120 else 60 if seconds < 36_000 else 3600
    return format_duration(seconds if seconds < 10 else round(seconds / unit) * unit)


def percent(chance: float) -> str:
    return "under 1%" if chance < 0.005 else "over 99%" if chance >= 0.995 else f"{chance:.0%}"


def wait_in_words(wait: Wait) -> str:
    return f"{'more than' if wait.is_lower_bound else 'about'} {roughly(wait.seconds)}"


def _describe(shape: Shape, known: Estimate) -> dict[str, Any]:
    survival, wait, stagings = known.survival, known.wait, known.staging.by_key.values()
    mean = survival.mean_left(0.0, shape.walltime)
    ages = sorted({min(times * mean, shape.walltime) for times in _CURVE}) if survival.is_mortal else []
    curve = [{"age": age, "alive": survival.chance(0.0, age)} for age in ages]
    return {
        "shape": shape.describe(),
        "pilots": known.pilots,
        "deaths": known.deaths,
        "mean_lifetime": mean if survival.is_mortal else None,
        "survival": curve,
        "staging": {"least": min(stagings), "most": max(stagings)} if stagings else None,
        "queue_wait": wait and {"median": wait.seconds, "is_lower_bound": wait.is_lower_bound},
        "words": {
            "lifetime": _lifetime(known, mean, curve),
            "staging": _staging(known),
            "queue_wait": wait and f"{wait_in_words(wait)}, by {counted(wait.allocations, 'allocation')}",
        },
    }


def _lifetime(known: Estimate, mean: float, curve: list[dict[str, float]]) -> str | None:
    seen = f"{known.deaths:,} of {counted(known.pilots, 'pilot')} died early"
    if curve:
        points = ", ".join(f"{percent(point['alive'])} last {roughly(point['age'])}" for point in curve[1:5:3] or curve)
        return f"about {roughly(mean)} on average ({points}); {seen}"
    if known.deaths:
        return f"taken to be the wall time; {seen}, in too few incidents to go by"
    return f"taken to be the wall time; {seen}" if known.pilots else None


def _staging(known: Estimate) -> str | None:
    times = known.staging.by_key.values()
    if not times:
        return None
    least, most = roughly(min(times)), roughly(max(times))
    span = f"about {most}" if least == most else f"from {least} to {most}"
    fetches = f"{known.staging.fetches:,} fetch{'' if known.staging.fetches == 1 else 'es'}"
    return f"{span} for a large input or image, by {fetches}"
