"""A comparison in words and rows."""

from collections.abc import Iterator
from statistics import fmean

from towline_broker.simulator.comparison import Case
from towline_broker.simulator.intervals import Interval
from towline_broker.simulator.measures import MEASURES
from towline_broker.simulator.scenario import Scenario
from towline_core.wording import counted


def size_of(scenario: Scenario, case: Case) -> str:
    bundles, tasks = (round(fmean(getattr(trial, key) for trial in case.trials)) for key in ("bundles", "tasks"))
    capacity = counted(round(scenario.capacity), "GPU" if scenario.resource == "gpus" else "CPU")
    load = f"Utilisation {case.utilisation:.0%} of" if case.utilisation is not None else "All at once on"
    return f"{load} {capacity}: {counted(tasks, 'task')} in {counted(bundles, 'bundle')}."


def rows_of(case: Case) -> Iterator[list[str | None]]:
    for name in case.measures:
        means = [case.mean(policy, name) for policy in case.policies]
        largest = max(abs(each.mean) for each in means if each)
        decimals = sum(largest < limit for limit in (1000, 100, 1)) if MEASURES[name].has_share else 1
        yield [MEASURES[name].label, *(_text(each, f"z,.{decimals}f") for each in means)]
        if any(changes := [case.change(policy, name) for policy in case.policies]):
            yield [f"  against {case.policies[0]}", *(_text(each, "+z.1%") for each in changes)]
        if name == "carbon_kg" and any(shares := [case.share_of_saving(policy) for policy in case.policies]):
            yield ["  share of the bound's saving", *(_text(each, ".1%") for each in shares)]


def _text(interval: Interval | None, form: str) -> str | None:
    if interval is None:
        return None
    margin = "" if interval.margin is None else f" ± {interval.margin:{form.lstrip('+')}}"
    return f"{interval.mean:{form}}{margin}"
