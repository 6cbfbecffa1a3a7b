"""`site` and its commands."""

import signal
import time
from datetime import datetime, timedelta
from pathlib import Path
from re import fullmatch
from textwrap import indent
from typing import Annotated, Any
from urllib.parse import quote

import typer

from towline._api import Api
from towline._warnings import warn
from towline.cli.arguments import AsJson, connect
from towline.cli.drafting import site_init
from towline.cli.forecasts import forecast_text
from towline.cli.output import note, print_json, print_table, report, say
from towline.cli.site_files import add_site, log_in, read_site, shares_our_logins
from towline.cli.site_testing import site_test
from towline_core.errors import InputError
from towline_core.site import SiteSpec
from towline_core.wording import counted, listed, moment
from towline_wire.text import one_entry
from towline_wire.units import format_duration, parse_duration

app = typer.Typer(help="Add, test and steer clusters, clouds and hosts.", no_args_is_help=True)
app.command("init")(site_init)
app.command("test")(site_test)

_File = Annotated[Path, typer.Argument(metavar="SITE.toml")]
_Name = Annotated[str, typer.Argument(metavar="NAME", help="A site's name, or OWNER/NAME.")]


@app.command()
def add(file: _File, as_json: AsJson = False) -> None:
    """Register a site, or update one of that name. The broker sends it pilots whenever tasks wait."""
    spec, client = read_site(file), connect()
    add_site(client, file, spec, standing=True)
    shown = client._api.get(_route(spec.name))
    limits = f"{counted(len(spec.shapes), 'shape')}, at most {counted(spec.max_allocations, 'allocation')} at a time"
    rule = {"sudo_rule": shown["sudo_rule"]} if spec.run_as else {}
    report(as_json, {"site": spec.name, **rule}, f"Added site {spec.name}: {limits}.")
    if rule and not as_json:
        _print_rule(shown["sudo_rule"])
    _advise(spec, shown["state"])


@app.command()
def agent(file: _File) -> None:
    """Drive a site from here, in the foreground, for a broker that cannot log in there. Needs no admin."""
    from towline._embedded.agent import Agent

    spec, client = read_site(file), connect()
    log_in(spec)
    running = Agent(client._api, spec, client._home / "agents", lambda text: note(f"{time.strftime('%T')} {text}"))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        say(f"Driving site {spec.name} for {client._api.login.url}. Ctrl-C ends this.")
        if running.sudo_rule:
            _print_rule(running.sudo_rule)
        _advise(spec, "active", is_agent=True)
        running.serve()
    except KeyboardInterrupt:
        if left := running.leave():
            note(f"Leaving {counted(left, 'allocation')}. The same command takes over again.")


@app.command("list")
def list_sites(as_json: AsJson = False) -> None:
    """List the sites, with their allocations and last error."""
    listing = connect()._api.get("sites")
    if as_json:
        print_json(listing)
        return
    names = [each["name"] for each in listing]
    for each in (each for each in listing if names.count(each["name"]) > 1):
        each["name"] = f"{each['owner']}/{each['name']}"
    rows = (
        (
            *(each["name"], each["kind"], each["state"], each["pilots"], _allocations(each)),
            *(each["max_allocations"], "; ".join(each["shapes"])),
        )
        for each in listing
    )
    header = ("SITE", "KIND", "STATE", "PILOTS", "ALLOCATIONS", "CAP", "SHAPES")
    print_table(header, rows, if_empty="No sites. `towline site add SITE.toml` registers one.")
    for each in listing:
        if each["last_error"]:
            say(f"Last error at {each['name']}: {one_entry(each['last_error'])}")


@app.command()
def show(name: _Name, as_json: AsJson = False) -> None:
    """Show a site's state, its allocations and its last error."""
    site = connect()._api.get(_route(name))
    if as_json:
        print_json(site)
        return
    facts = _facts(site)
    width = max(map(len, facts)) + 2
    for label, text in facts.items():
        say(f"{label + ':':{width}}{indent(text, ' ' * width).lstrip()}")
    if site["jobs"]:
        say("")
        rows = (
            (job["job"], job["state"], job["user"], format_duration(job["age"]), job["shape"], job["reason"] or None)
            for job in site["jobs"]
        )
        print_table(("JOB", "STATE", "USER", "AGE", "SHAPE", "REASON"), rows)
    if site["sudo_rule"]:
        _print_rule(site["sudo_rule"])


@app.command()
def pause(name: _Name, as_json: AsJson = False) -> None:
    """Start nothing more there. Running tasks finish, and queued allocations are cancelled."""
    _steer(connect()._api, name, {"mode": "paused"}, as_json, f"Paused site {name}. Its running tasks will finish.")


@app.command()
def resume(name: _Name, as_json: AsJson = False) -> None:
    """Use a site again, after a pause, a drain or failures. This also renews an expired login."""
    api = connect()._api
    site = api.get(_route(name))
    if site["spec"] and not site["agent"] and shares_our_logins(api):
        log_in(SiteSpec.from_dict(site["spec"]))
    _steer(api, name, {"mode": "active"}, as_json, f"Resumed site {name}.")


@app.command()
def drain(
    name: _Name,
    by: Annotated[str | None, typer.Option(metavar="TIME", help="Such as 2h, 18:00 or 2031-05-04T09:00.")] = None,
    as_json: AsJson = False,
) -> None:
    """Empty a site. It takes only tasks that will end in time, and at that time the rest go back to the queue."""
    within = None if by is None else _seconds_until(by)
    when = "once its running tasks have ended" if within is None else f"by {moment(time.time() + within, time.time())}"
    when = "in a moment" if within == 0 else when
    said = f"Site {name} will be empty {when}. `towline site resume {name}` opens it again."
    _steer(connect()._api, name, {"mode": "draining", "within": within}, as_json, said)


@app.command()
def remove(name: _Name, as_json: AsJson = False) -> None:
    """Forget a site, and cancel its allocations. Their tasks go back to the queue."""
    left = connect()._api.call_once("DELETE", _route(name))
    said = f"Removed site {name}. `towline site list` shows it until its allocations have ended."
    report(as_json, {"site": name, "state": "removed", "jobs_left": left}, said)
    if left:
        warn(f"it does not answer, so these jobs were not cancelled: {listed(left, 100)}")


def _route(name: str) -> str:
    if not fullmatch(r"(\w[\w.@-]*/)?\w[\w.-]*", name):
        raise InputError(f"{name!r} cannot be a site's name", fix="`towline site list` shows the sites.")
    return f"sites/{quote(name)}"


def _steer(api: Api, name: str, change: dict[str, Any], as_json: bool, said: str) -> None:
    api.call("PATCH", _route(name), change)
    report(as_json, {"site": name, "state": change["mode"]}, said)


def _seconds_until(text: str) -> float:
    """A duration, the next such time of day, or a date and a time."""
    now = datetime.now().astimezone()
    try:
        if clock := fullmatch(r"(\d\d?):(\d\d)", text.strip()):
            then = now.replace(hour=int(clock[1]), minute=int(clock[2]), second=0, microsecond=0)
            return ((then - now) % timedelta(days=1)).total_seconds()
        if not fullmatch(r"\d{4}-\d\d-\d\d.*", text.strip()):
            return 0.0 if text == "now" else parse_duration(text)
        seconds = datetime.fromisoformat(text.strip()).timestamp() - now.timestamp()
    except (ValueError, OverflowError):
        fix = "Give a duration such as 2h, a time of day such as 18:00, or a date such as 2031-05-04T09:00."
        raise InputError(f"--by: {text!r} is not a time", fix=fix) from None
    if seconds < -60:
        raise InputError(f"--by: {text} has passed", fix="Use --by now to stop its tasks at once.")
    return max(seconds, 0.0)


def _facts(site: dict[str, Any]) -> dict[str, str]:
    spec = site["spec"] or {}
    way = spec.get("ssh") or ", ".join(spec.get("hosts", ()))
    due = f", by {moment(site['drain_by'], time.time())}" if site["drain_by"] and site["state"] == "draining" else ""
    cap = "with no max_spend" if site["max_spend"] is None else f"of {site['max_spend']:g}"
    driver = "its agent" if site["agent"] else site["driver"] or "nobody, for now"
    facts = {
        "Site": f"{site['name']} ({site['kind']}), added by {site['owner']}",
        "State": site["state"] + due,
        "Driven by": driver + (f", over SSH to {way}" if way else ""),
        "Serves": "everyone" if site["users"] is None else ", ".join(site["users"]),
        "Shapes": "\n".join(site["shapes"]),
        "Allocations": f"{_allocations(site)} (at most {site['max_allocations']}), {counted(site['pilots'], 'pilot')}",
        "Spent": site["spent"] is not None and f"{site['spent']:.2f} in 30 days, {cap}",
        "Queue wait": _estimated(site, "queue_wait"),
        "Staging": _estimated(site, "staging"),
        "Lifetime": _estimated(site, "lifetime"),
        "Forecast": forecast_text(site),
        "Last error": site["last_error"],
        "Next try": site["next_try_in"] and f"in {format_duration(site['next_try_in'])}",
    }
    return {label: text for label, text in facts.items() if text}


def _estimated(site: dict[str, Any], name: str) -> str:
    said = [(each["shape"], each["words"][name]) for each in site["estimates"] if each["words"][name]]
    return "\n".join(f"{shape}: {words}" if len(site["shapes"]) > 1 else words for shape, words in said)


def _allocations(site: dict[str, Any]) -> str:
    return ", ".join(f"{count} {state}" for state, count in site["allocations"].items()) or "none"


def _print_rule(rule: str) -> None:
    say(f"\n# The sudo rule that this site needs. Root adds it with: visudo -f /etc/sudoers.d/towline\n{rule.strip()}")


def _advise(spec: SiteSpec, state: str, *, is_agent: bool = False) -> None:
    if (spec.users or spec.share) and not spec.run_as:
        note("All who use this site run under one Unix account, and so gain that account's access.")
    if is_agent and (spec.users or spec.share or spec.run_as):
        note("Unless you are an admin, each of its other users must first accept you, with `towline consent accept`.")
    if spec.is_paid and spec.max_spend is None:
        warn("this site costs money, and has no max_spend; only max_allocations limits what it spends")
    if state in ("paused", "draining", "drained"):
        note(f"It is still {state}, until `towline site resume {spec.name}`.")
