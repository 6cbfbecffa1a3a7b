"""What a run cost, by the true weather and the sites' stated watts."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from statistics import fmean
from typing import NamedTuple

from towline_broker.simulator.run import History
from towline_broker.simulator.scenario import HOUR, Scenario, Site
from towline_broker.simulator.weather import Weather
from towline_broker.simulator.work import Bundle
from towline_core.power import JOULES_PER_KWH, Rate, blend

# By name. One that does not apply to a scenario is left out.
Figures = dict[str, float]


class Measure(NamedTuple):
    label: str
    has_share: bool = True  # a change in it is told in per cent


MEASURES = {
    "carbon_kg": Measure("Carbon, kg CO2"),
    "energy_kwh": Measure("Energy, kWh"),
    "held_core_hours": Measure("Core-hours held"),
    "wasted_core_hours": Measure("Core-hours wasted"),
    "finish_hours": Measure("Finishing time, hours"),
    "flexible_turnaround_hours": Measure("Turnaround of flexible bundles, hours"),
    "missed_deadlines": Measure("Deadlines missed", has_share=False),
    "newly_missed_deadlines": Measure("Of those, met by run-now", has_share=False),
    "plain_delay_minutes": Measure("Mean delay of plain bundles, minutes", has_share=False),
    "worst_plain_delay_minutes": Measure("Worst delay of a plain bundle, minutes", has_share=False),
    "unfinished_tasks": Measure("Tasks never finished", has_share=False),
}


def measure(
    scenario: Scenario, bundles: Sequence[Bundle], weather: Mapping[str, Weather], history: History, run_now: History
) -> Figures:
    """Waste is all that was held and gave no result: staging, lost work, saving, duplicates and idle time."""
    held = sum(
        (a.ended - a.started) * a.asked.cpus * a.asked.nodes for a in history.allocations if a.started and a.ended
    )
    used = sum(each.kept * each.task.group.resources.cpus for each in history.attempts)
    lasted = max((end_of(bundle, history) - bundles[0].submitted for bundle in bundles), default=0.0)
    return {
        **_power_figures(scenario, weather, history),
        "held_core_hours": held / HOUR,
        "wasted_core_hours": (held - used) / HOUR,
        "finish_hours": lasted / HOUR,
        **_timeliness(scenario, bundles, history, run_now),
        "unfinished_tasks": history.unfinished_tasks,
    }


def end_of(bundle: Bundle, history: History) -> float:
    return history.finished.get(bundle.number, history.ended)


def states_watts(scenario: Scenario) -> bool:
    shapes = (shape for site in scenario.sites for shape in site.spec.shapes)
    return all(shape.power.idle_watts(shape.cpus, shape.gpus) is not None for shape in shapes)


def _timeliness(scenario: Scenario, bundles: Sequence[Bundle], history: History, run_now: History) -> Figures:
    figures: Figures = {}
    if scenario.has_deadlines:
        late = [each for each in bundles if each.finish_by and end_of(each, history) > each.finish_by]
        figures["missed_deadlines"] = len(late)
        figures["newly_missed_deadlines"] = sum(end_of(each, run_now) <= (each.finish_by or 0.0) for each in late)
        turnarounds = [end_of(each, history) - each.submitted for each in bundles if not each.is_plain]
        delays = [end_of(each, history) - end_of(each, run_now) for each in bundles if each.is_plain]
        if turnarounds:
            figures["flexible_turnaround_hours"] = fmean(turnarounds) / HOUR
        if delays:
            figures |= {"plain_delay_minutes": fmean(delays) / 60, "worst_plain_delay_minutes": max(delays) / 60}
    return figures


def _power_figures(scenario: Scenario, weather: Mapping[str, Weather], history: History) -> Figures:
    if not states_watts(scenario):
        return {}
    joules, grams, is_known = 0.0, 0.0, True
    for site in scenario.sites:
        truth = weather[site.spec.name].truth(history.ended)
        is_known &= truth is not None
        for start, end, watts in _draw(site, history):
            joules += watts * (end - start)
            for since, until, power in truth.spans(start, end) if truth else ():
                rate = blend(Rate(power.carbon), site.spec.renewable_rate, power.renewable or 0.0, watts)
                grams += (rate.carbon or 0.0) * watts * (until - since) / JOULES_PER_KWH
    return {**({"carbon_kg": grams / 1000} if is_known else {}), "energy_kwh": joules / JOULES_PER_KWH}


def _draw(site: Site, history: History) -> Iterator[tuple[float, float, float]]:
    """Spans of time, each with the watts of all that Towline held at the site."""
    changes: defaultdict[float, float] = defaultdict(float)
    for allocation in history.allocations:
        if allocation.site is site and allocation.started and allocation.ended:
            shape = allocation.asked
            idle = shape.nodes * (shape.power.idle_watts(shape.cpus, shape.gpus) or 0.0)
            changes[allocation.started] += idle
            changes[allocation.ended] -= idle
    for attempt in history.attempts:
        if attempt.allocation.site is site and attempt.seconds and attempt.ended:
            power = attempt.allocation.asked.power
            for _, (cpus, _, _, gpus) in attempt.places:
                more = (power.busy_watts(cpus, gpus, attempt.gpu_power) or 0.0) - (power.idle_watts(cpus, gpus) or 0.0)
                changes[attempt.started] += more
                changes[attempt.ended] -= more
    moments = sorted(changes)
    for (start, end), watts in zip(pairwise(moments), accumulate(map(changes.__getitem__, moments)), strict=False):
        yield start, end, max(watts, 0.0)
