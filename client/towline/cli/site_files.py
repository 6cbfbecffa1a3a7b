"""Read a site file, and hand it to the broker."""

from pathlib import Path

from towline._api import Api
from towline._client import Client
from towline._forecasts import with_forecast
from towline._warnings import warn
from towline.cli.forecasts import warn_of_forecast
from towline_core.errors import InputError, Position, TowlineError
from towline_core.site import SiteSpec
from towline_core.site_file import read_site_file
from towline_wire.brokers import is_loopback


def read_site(path: Path) -> SiteSpec:
    """The word `auto` stands for a draft from this cluster's own queues."""
    if str(path) == "auto" and not path.is_file():
        from towline.cli.drafting import auto_site

        return auto_site()
    if not (path.suffix or path.parent.name or path.exists()):
        fix = f"A site that has been added needs no --site; `sites = {path}` in a submit file chooses it."
        raise InputError(f"there is no site file called {path}", fix=fix)
    spec = read_site_file(path)
    with_forecast(spec)  # a wrong file is reported before any broker is started
    return spec


def add_site(client: Client, path: Path, spec: SiteSpec, *, standing: bool) -> int:
    api, site = client._api, with_forecast(spec)
    if shares_our_logins(api):
        log_in(spec)
    try:
        site_id = int(api.call("POST", "sites", site, standing=standing))
    except InputError as error:
        error.place = Position(str(path))
        raise
    except TowlineError as error:
        if api.login.source == "personal":
            renew = "The broker keeps the environment that it started with, until `towline stop`."
            error.fix = f"{error.fix} {renew}" if error.fix else renew
        raise
    if spec.forecast:
        warn_of_forecast(api.get(f"forecasts/{site_id}"), spec.name)
    return site_id


def shares_our_logins(api: Api) -> bool:
    """Only a broker on this machine can use a login that is made here."""
    is_here = any(map(is_loopback, api.login.urls))
    return api.login.source in ("personal", "broker") or (is_here and bool(api.get("me")["admin"]))


def log_in(spec: SiteSpec) -> None:
    """The broker has no terminal, so any password or second factor is asked for here."""
    from towline_sites.shell import SshShell

    if spec.ssh:
        SshShell(spec.ssh, spec.ssh_options).log_in()
    for host in spec.hosts:
        try:
            SshShell(host, spec.ssh_options).log_in()
        except TowlineError as error:
            warn(error.cause)  # the other hosts may do
