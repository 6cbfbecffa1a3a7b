"""`run`: everything in one go."""

import signal
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from towline._bundle import Bundle
from towline._client import Client, file_describer
from towline._dag.files import is_dag
from towline._embedded.windows import refuse_on_windows
from towline.cli.arguments import AllowCommands, AsJson, Macros, SubmitFile, parse_pairs
from towline.cli.crew import Outcome
from towline.cli.output import INTERRUPTED, note, report, size_of, size_text, summary
from towline.cli.placing import On, choose_place, chosen_place, read_login_site, refuse_dag_elsewhere
from towline.cli.reasons import show_reasons
from towline.cli.resuming import run_key
from towline.cli.run_on import RemoteRun
from towline.cli.run_steps import Request, Run
from towline.cli.site_files import read_site
from towline_core.errors import InputError, Position
from towline_core.site import SiteSpec

Cpus = Annotated[int | None, typer.Option(min=1, help="Cores to use here. Default: all, or none with --site.")]
Sites = Annotated[
    list[Path] | None,
    typer.Option(metavar="SITE.toml", help="A cluster to use, or `auto` for the one you are on. May be repeated."),
]
Detach = Annotated[
    bool, typer.Option("--detach", help="Go on in the background. The same command without it attaches.")
]
Fresh = Annotated[bool, typer.Option("--fresh", help="Start anew, whatever an earlier run left.")]


def run(
    file: SubmitFile,
    macros: Macros = None,
    cpus: Cpus = None,
    site: Sites = None,
    on: On = None,
    detach: Detach = False,
    fresh: Fresh = False,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with an earlier run although the file changed.")
    ] = False,
    allow_commands: AllowCommands = False,
    as_json: AsJson = False,
) -> None:
    """Run a submit file or a DAG to its end, here or on clusters. The same command resumes an unfinished run."""
    check_choice(fresh, resume)
    choose_place(on, "run")
    on = chosen_place()
    if on and cpus:
        raise InputError("--on runs nothing on this machine, so it takes no --cpus", fix="Leave out one of them.")
    login_site = read_login_site(on) if on else None
    sites = read_sites(site)
    if on and login_site:
        sites = _distinct(_as_seen_from(login_site, {on: login_site} | sites))
    pairs = parse_pairs(macros)
    request = Request(
        file=file,
        key=run_key(file, pairs),
        describe=file_describer(file, pairs, allow_commands),
        sites=sites,
        pilot_args=pilot_args(cpus, sites),
        fresh=fresh,
        resume=resume,
        detach=detach,
    )
    if is_dag(file):
        carry_out(_run_of_dag(request, pairs, allow_commands), as_json)
        return
    request.describe(1)  # a wrong file is reported before any broker is started
    carry_out(RemoteRun(login_site, request) if login_site else Run(_client_here(request), request), as_json)


def check_choice(fresh: bool, resume: bool) -> None:
    if fresh and resume:
        raise InputError("--fresh and --resume contradict each other", fix="Give one of them.")


def read_sites(paths: list[Path] | None) -> dict[Path, SiteSpec]:
    return _distinct({path: read_site(path) for path in paths or ()})


def pilot_args(cpus: int | None, sites: dict[Path, SiteSpec]) -> list[str] | None:
    """None for no local pilot."""
    return [f"--cpus={cpus}"] if cpus else None if sites else []


def _distinct(sites: dict[Path, SiteSpec]) -> dict[Path, SiteSpec]:
    if len({spec.name for spec in sites.values()}) < len(sites):
        raise InputError("two of the site files give the same name", fix="Give each site a name of its own.")
    return sites


def _as_seen_from(login_site: SiteSpec, sites: dict[Path, SiteSpec]) -> dict[Path, SiteSpec]:
    seen: dict[Path, SiteSpec] = {}
    for path, spec in sites.items():
        if (spec.ssh, spec.ssh_options) != (login_site.ssh, login_site.ssh_options):
            cause = f"the broker on {login_site.ssh} cannot use this site, whose ssh or ssh_options differ"
            fix = "To use several clusters at once, give each with --site, and leave out --on."
            raise InputError(cause, fix=fix, place=Position(str(path)))
        if (local := replace(spec, ssh=None, ssh_options=())) not in seen.values():
            seen[path] = local
    return seen


def _run_of_dag(request: Request, macros: dict[str, str], allow_commands: bool) -> Run:
    # Most runs have no use for these.
    from towline._dag.describing import make_plan
    from towline._dag.starting import read_top_dag
    from towline.cli.dag_run import DagRun

    refuse_dag_elsewhere()
    dag = read_top_dag(request.file)
    plan = make_plan(dag, macros, allow_commands=allow_commands, is_followed=False)
    return DagRun(_client_here(request), request, dag, plan)


def _client_here(request: Request) -> Client:
    prepare(request)
    return Client()


def prepare(request: Request) -> None:
    """For a run whose crew belongs to this process."""
    if request.pilot_args is not None:
        refuse_on_windows("run tasks")
    # With --on, TERM keeps its default: a laptop that shuts down sends it, and the work must go on.
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def carry_out(run: Run, as_json: bool) -> None:
    try:
        result = run.carry_out()
    except KeyboardInterrupt:
        run.report_interruption()
        raise typer.Exit(INTERRUPTED) from None
    if not isinstance(result, Outcome):
        _report_detached(result, run.standing, as_json)
        return
    if run.had_ended:
        note(f"This run ended while you were away.{' The same command now starts anew.' if result.status.ok else ''}")
    run.report_outcome(result, as_json)


def _report_detached(bundle: Bundle, standing: Outcome | None, as_json: bool) -> None:
    status = bundle.status()
    started = f"Running bundle {bundle.number} in the background: {size_text(status)}."
    report(
        as_json, {"bundle": bundle.number, "count": size_of(status)}, summary(standing.status) if standing else started
    )
    if standing:
        show_reasons(bundle, standing.reasons, note)
    note(f"The same command without --detach attaches to it, and `towline cancel {bundle.number}` ends it.")
