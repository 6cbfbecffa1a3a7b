"""Run each policy on each seed, and compare them seed by seed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

from towline_broker.simulator.bound import least_carbon
from towline_broker.simulator.intervals import Interval, mean_of, ratio_of
from towline_broker.simulator.measures import MEASURES, Figures, measure, states_watts
from towline_broker.simulator.policies import BOUND, POLICIES, RUN_NOW
from towline_broker.simulator.run import Run
from towline_broker.simulator.scenario import Scenario
from towline_broker.simulator.weather import Weather
from towline_broker.simulator.work import draw_work, offered_load


class Trial(NamedTuple):
    """One seed."""

    utilisation: float | None
    bundles: int
    tasks: int
    figures: dict[str, Figures]  # by policy


def can_be_bounded(scenario: Scenario) -> bool:
    return states_watts(scenario) and all(Weather(site, 0, 0.0).is_known for site in scenario.sites)


def try_seed(scenario: Scenario, utilisation: float | None, seed: int) -> Trial:
    bundles = draw_work(scenario, utilisation, seed)
    weather = {site.spec.name: Weather(site, seed, scenario.start) for site in scenario.sites}
    needs_run_now = scenario.has_deadlines or BOUND in scenario.policies
    names = [name for name in POLICIES if name in scenario.policies or (name == RUN_NOW and needs_run_now)]
    histories = {name: Run(scenario, bundles, weather, POLICIES[name], seed).play() for name in names}
    figures = {}
    for name in scenario.policies:
        if name != BOUND:
            history = histories[name]
            figures[name] = measure(scenario, bundles, weather, history, histories.get(RUN_NOW, history))
        elif not histories[RUN_NOW].unfinished_tasks:
            figures[name] = least_carbon(scenario, bundles, weather, histories[RUN_NOW])
    tasks = sum(len(times) for bundle in bundles for times in bundle.runtimes.values())
    return Trial(offered_load(scenario, bundles), len(bundles), tasks, figures)


@dataclass(frozen=True)
class Case:
    """A scenario at one utilisation. Its first policy is the baseline."""

    policies: Sequence[str]
    aimed_at: float | None
    trials: Sequence[Trial]

    @property
    def utilisation(self) -> float | None:
        loads = [trial.utilisation for trial in self.trials if trial.utilisation is not None]
        return fmean(loads) if loads else None

    @property
    def measures(self) -> list[str]:
        """Those that apply. That every task finished goes without saying."""
        found = [name for name in MEASURES if any(self.values(policy, name) for policy in self.policies)]
        is_stuck = any(any(self.values(policy, "unfinished_tasks")) for policy in self.policies)
        return [name for name in found if is_stuck or name != "unfinished_tasks"]

    def values(self, policy: str, name: str) -> list[float]:
        """By seed, or none unless every seed has one."""
        values = [trial.figures[policy][name] for trial in self.trials if name in trial.figures.get(policy, {})]
        return values if len(values) == len(self.trials) else []

    def mean(self, policy: str, name: str) -> Interval | None:
        return mean_of(values) if (values := self.values(policy, name)) else None

    def change(self, policy: str, name: str) -> Interval | None:
        """From the baseline, as a share of it."""
        gaps = self._gaps(policy, name)
        return ratio_of(gaps, self.values(self.policies[0], name)) if gaps and MEASURES[name].has_share else None

    def share_of_saving(self, policy: str) -> Interval | None:
        """How much of the carbon that the bound saves on the baseline."""
        saved, possible = self._gaps(policy, "carbon_kg"), self._gaps(BOUND, "carbon_kg")
        return ratio_of(saved, possible) if saved and possible and policy != BOUND else None

    def to_dict(self) -> dict[str, Any]:
        return {
            "utilisation": self.utilisation,
            "utilisation_aimed_at": self.aimed_at,
            "bundles": fmean(trial.bundles for trial in self.trials),
            "tasks": fmean(trial.tasks for trial in self.trials),
            "policies": {
                policy: {
                    **{name: self._entry(policy, name) for name in MEASURES if self.values(policy, name)},
                    **_present(share_of_saving=self.share_of_saving(policy)),
                }
                for policy in self.policies
            },
        }

    def _entry(self, policy: str, name: str) -> dict[str, Any]:
        values, gaps = self.values(policy, name), self._gaps(policy, name)
        paired = _present(difference=mean_of(gaps) if gaps else None, change=self.change(policy, name))
        return {**mean_of(values)._asdict(), **paired, "by_seed": values}

    def _gaps(self, policy: str, name: str) -> list[float]:
        own, base = self.values(policy, name), self.values(self.policies[0], name)
        return [a - b for a, b in zip(own, base, strict=True)] if own and base and policy != self.policies[0] else []


def _present(**intervals: Interval | None) -> Mapping[str, Any]:
    return {name: interval._asdict() for name, interval in intervals.items() if interval}
