"""`simulate`."""

import multiprocessing
import re
import signal
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from towline.cli.arguments import AsJson, parse_option
from towline.cli.output import note, print_json, print_table, say
from towline_core.errors import InputError, TowlineError, did_you_mean
from towline_core.wording import counted
from towline_wire.units import parse_duration

if TYPE_CHECKING:
    from towline_broker.simulator.comparison import Case, Trial
    from towline_broker.simulator.scenario import Scenario

_MOST_SEEDS = 10_000


def simulate(
    name: Annotated[
        str | None,
        typer.Argument(metavar="[SCENARIO]", help="A TOML file, an .swf trace or a bundled name. Default: list those."),
    ] = None,
    seeds: Annotated[str, typer.Option(metavar="FIRST-LAST", help="One seed, or a range of them.")] = "0-4",
    policy: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="run-now, efficient, blind, towline or bound. The first is the baseline."),
    ] = None,
    utilisation: Annotated[
        list[str] | None, typer.Option(metavar="SHARE", help="Such as 60%, in place of the scenario's own.")
    ] = None,
    duration: Annotated[
        str | None, typer.Option("--duration", metavar="DURATION", help="For how long work arrives, such as 7d.")
    ] = None,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw it in an .svg, .png or .pdf file.")] = None,
    cpus: Annotated[int, typer.Option(min=1, max=1024, help="How many seeds to run at a time.")] = 1,
    as_json: AsJson = False,
) -> None:
    """Compare policies on a scenario or a trace, by running the broker's own decisions in simulated time."""
    # The broker's modules take a while to load, and the help loads every command.
    from towline_broker.simulator import plotting, scenario_file

    if name is None:
        _list_bundled(as_json)
        return
    chosen = _parse_seeds(seeds)
    if plot:
        plotting.check(plot)
    scenario = _with_policies(scenario_file.find_scenario(name), policy)
    if duration:
        scenario = replace(scenario, duration=parse_option("--duration", parse_duration, duration))
    if utilisation:
        scenario = _with_utilisation(scenario, utilisation)
    scenario = _with_carbon_note(scenario)
    for text in scenario.notes:
        note(text)
    cases = []
    for case in _cases(scenario, chosen, cpus):
        cases.append(case)
        if not as_json:
            _show(scenario, case, chosen, is_first=len(cases) == 1)
    if as_json:
        about = {"scenario": scenario.name, "simulated": True, "seeds": list(chosen), "notes": scenario.notes}
        print_json({**about, "baseline": scenario.policies[0], "cases": [case.to_dict() for case in cases]})
    if plot:
        plotting.draw(plot, f"{scenario.name}: simulated, {_seeds_text(chosen)}", cases)


def _list_bundled(as_json: bool) -> None:
    from towline_broker.simulator.scenario_file import bundled, read_scenario

    found = [(name, read_scenario(path).description, str(path)) for name, path in bundled().items()]
    if as_json:
        print_json([dict(zip(("name", "description", "file"), row, strict=True)) for row in found])
        return
    print_table(("SCENARIO", "ABOUT"), (row[:2] for row in found))
    note(f"Try `towline simulate preemptible`. To start one of your own, copy one from {Path(found[0][2]).parent}.")


def _parse_seeds(text: str) -> range:
    found = re.fullmatch(r"([0-9]{1,15})(?:-([0-9]{1,15}))?", text.strip())
    seeds = range(int(found[1]), int(found[2] or found[1]) + 1) if found else range(0)
    if not 0 < len(seeds) <= _MOST_SEEDS:
        raise InputError(f"--seeds cannot be {text!r}", fix=f"Write 7 for one, or 0-19 for up to {_MOST_SEEDS:,}.")
    return seeds


def _with_policies(scenario: "Scenario", asked: list[str] | None) -> "Scenario":
    """A bound that cannot be had is left out with a note, unless it was asked for here."""
    from towline_broker.simulator.bound import require_solver
    from towline_broker.simulator.comparison import can_be_bounded
    from towline_broker.simulator.policies import BOUND, NAMES, RUN_NOW

    names = tuple(dict.fromkeys(word.strip() for text in asked or () for word in text.split(","))) or scenario.policies
    if unknown := [each for each in names if each not in NAMES]:
        fix = did_you_mean(unknown[0], NAMES) or f"The policies are {', '.join(NAMES)}."
        raise InputError(f"unknown policy {unknown[0]!r}", fix=fix)
    try:
        if BOUND in names and not can_be_bounded(scenario):
            raise InputError("the bound needs every shape's watts and every site's carbon", fix="Add them.")
        if BOUND in names:
            require_solver()
    except TowlineError as error:
        if asked:
            raise
        others = tuple(each for each in names if each != BOUND) or (RUN_NOW,)
        return replace(scenario, policies=others, notes=(*scenario.notes, f"Left out: {error.cause}. {error.fix}"))
    return replace(scenario, policies=names)


def _with_carbon_note(scenario: "Scenario") -> "Scenario":
    from towline_broker.simulator.comparison import can_be_bounded

    if not scenario.has_deadlines or can_be_bounded(scenario):
        return scenario
    text = "Left out: carbon, which needs every shape's watts and every site's carbon or forecast."
    return replace(scenario, notes=(*scenario.notes, text))


def _with_utilisation(scenario: "Scenario", texts: list[str]) -> "Scenario":
    if not scenario.utilisation:
        raise InputError(f"{scenario.name} has no bundles with a share, so --utilisation cannot scale its work")
    shares = []
    for text in map(str.strip, ",".join(texts).split(",")):
        found = re.fullmatch(r"([0-9]*\.?[0-9]+) ?(%?)", text)
        shares.append(float(found[1]) / (100 if found[2] else 1) if found else 0.0)
        if not 0 < shares[-1] <= 2:
            raise InputError(f"--utilisation cannot be {text!r}", fix="Write 60% or 0.6, up to 200%.")
    return replace(scenario, utilisation=tuple(shares))


def _cases(scenario: "Scenario", seeds: range, cpus: int) -> Iterator["Case"]:
    from towline_broker.simulator.comparison import Case

    for share in scenario.utilisation or (None,):
        yield Case(scenario.policies, share, _trials(scenario, share, seeds, min(cpus, len(seeds))))


def _trials(scenario: "Scenario", share: float | None, seeds: range, cpus: int) -> list["Trial"]:
    from functools import partial

    from rich.console import Console
    from rich.progress import track

    from towline_broker.simulator.comparison import try_seed

    console, try_one = Console(stderr=True), partial(try_seed, scenario, share)
    shown = partial(track, description="Seeds", total=len(seeds), console=console, transient=True)
    if cpus == 1:
        return list(shown(map(try_one, seeds), disable=not console.is_terminal))
    with multiprocessing.get_context("spawn").Pool(cpus, signal.signal, (signal.SIGINT, signal.SIG_IGN)) as pool:
        return list(shown(pool.imap(try_one, seeds), disable=not console.is_terminal))


def _show(scenario: "Scenario", case: "Case", seeds: range, is_first: bool) -> None:
    from towline_broker.simulator.tables import rows_of, size_of

    if is_first:
        say(f"{scenario.name}: {scenario.description}" if scenario.description else scenario.name)
        spread = " Means, with 95% intervals; changes are paired by seed." if len(seeds) > 1 else ""
        say(f"Simulated, {_seeds_text(seeds)}.{spread}")
    say(f"\n{size_of(scenario, case)}")
    print_table(("MEASURE", *(name.upper() for name in case.policies)), rows_of(case))


def _seeds_text(seeds: range) -> str:
    return f"{counted(len(seeds), 'seed')} ({seeds[0]}-{seeds[-1]})" if len(seeds) > 1 else f"seed {seeds[0]}"
