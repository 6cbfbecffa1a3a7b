"""A site file's own `forecast` stands in for the weather, where a scenario describes none."""

from dataclasses import replace
from pathlib import Path

from towline_broker.simulator.scenario import Scenario, Site
from towline_core.forecast import is_url
from towline_core.forecast_file import read_forecast


def with_own_forecasts(scenario: Scenario) -> Scenario:
    found = [_with_own(site) for site in scenario.sites]
    notes = (*scenario.notes, *(note for _, note in found if note))
    return replace(scenario, sites=tuple(site for site, _ in found), notes=notes)


def _with_own(site: Site) -> tuple[Site, str | None]:
    source, name = site.spec.forecast, site.spec.name
    if not source or site.really.recorded or site.really.carbon:
        return site, None
    if is_url(source) or not Path(source).is_file():
        cause = "is a URL" if is_url(source) else f"{source} is missing"
        return site, f"Left out: site {name}'s forecast {cause}. Give carbon or recorded in [sites.really]."
    really = replace(site.really, recorded=read_forecast(Path(source)))
    return replace(site, really=really), f"Assumed: site {name}'s power is as its forecast {source} has it."
