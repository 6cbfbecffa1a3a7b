"""`broker`, `stop`, `login` and `logout`."""

import contextlib
import math
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from towline._api import Api
from towline._embedded.broker import run_broker, run_worker
from towline._embedded.personal import running_login, stop_broker
from towline._greeting import greet_all
from towline._home import home_folder
from towline._login import Login, checked_login, checked_url, forget_login, save_login
from towline.cli.arguments import AsJson, parse_option
from towline.cli.output import note, report, say
from towline_broker.settings import DEFAULT_PORT, Ready, RequestLimits, Settings
from towline_broker.store.locations import locate
from towline_broker.team.redis_url import check_redis
from towline_core.errors import InputError, TowlineError
from towline_core.logs import LogFormat
from towline_core.wording import counted
from towline_wire.units import MB, parse_duration, parse_size

_DB, _REDIS = "TOWLINE_DB", "TOWLINE_REDIS"
_SHORTEST_LEASE = 1.0
# Clients cut a submission into requests that fit this.
_LEAST_REQUEST_MB = 16

_Logs = Annotated[LogFormat, typer.Option(help="Of the log, which goes to standard error.")]


def broker(
    host: Annotated[str, typer.Option(help="The address to listen on. Anything but loopback uses TLS.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any that is free.")] = DEFAULT_PORT,
    public_url: Annotated[str | None, typer.Option(metavar="URL", help="The broker as pilots reach it.")] = None,
    db: Annotated[
        str | None,
        typer.Option(metavar="URL", envvar=_DB, help="sqlite:///PATH, or postgresql://... for several brokers."),
    ] = None,
    redis: Annotated[
        str | None, typer.Option(metavar="URL", envvar=_REDIS, help="redis://HOST. Workers then drive the sites.")
    ] = None,
    blobs: Annotated[
        str | None, typer.Option(metavar="PLACE", help="A folder or s3://BUCKET/PREFIX that all brokers share.")
    ] = None,
    lease: Annotated[str, typer.Option(metavar="DURATION", help="How long a silent pilot keeps its tasks.")] = "60s",
    retention: Annotated[
        str, typer.Option(metavar="DURATION", help="When a fetched bundle's files are purged, or `never`.")
    ] = "30d",
    cert: Annotated[Path | None, typer.Option(help="A PEM certificate. Default: one of its own making.")] = None,
    key: Annotated[Path | None, typer.Option(help="The certificate's key, if it is in another file.")] = None,
    max_request_rate: Annotated[
        str, typer.Option(metavar="N", help="Requests a second for each user, or `unlimited`.")
    ] = f"{RequestLimits.rate:g}",
    max_request_size: Annotated[
        str, typer.Option(metavar="SIZE", help="Of one request of a submission. Files do not count.")
    ] = f"{RequestLimits.size // MB}MB",
    log_format: _Logs = LogFormat.TEXT,
) -> None:
    """Serve in the foreground, and save an admin login in TOWLINE_HOME."""
    home = home_folder()
    seconds = parse_option("--lease", parse_duration, lease)
    if seconds < _SHORTEST_LEASE:
        raise InputError("--lease must be at least 1s")
    keeping = math.inf if retention == "never" else parse_option("--retention", parse_duration, retention)
    if key and not cert:
        raise InputError("--key needs --cert")
    url = checked_url(public_url) if public_url else None
    limits = RequestLimits(_request_rate(max_request_rate), _request_size(max_request_size))
    database = _store(db, redis)
    settings = Settings(
        *(home / "broker", host, port, url, database, cert, key, seconds, keeping, limits), redis=redis, blobs=blobs
    )

    def on_ready(ready: Ready) -> None:
        save_login(home, Login(ready.local_url, ready.token, ready.pin, "broker"))
        say(f"Serving at {ready.public_url}, from {home}. You are logged in as its admin.")
        if ready.pin:
            say(f"Certificate fingerprint: {ready.pin}")
        pin = f" --pin {ready.pin}" if ready.pin else ""
        say(f"Others get a token from your `towline user add NAME`, then use: towline login {ready.public_url}{pin}")

    run_broker(home, settings, on_ready, log_format)


def worker(
    db: Annotated[str, typer.Option(metavar="URL", envvar=_DB, help="The brokers' PostgreSQL database.")],
    redis: Annotated[str, typer.Option(metavar="URL", envvar=_REDIS, help="The brokers' Redis.")],
    log_format: _Logs = LogFormat.TEXT,
) -> None:
    """Drive the sites and keep house, in the foreground, for brokers that were started with --redis."""
    run_worker(home_folder(), str(_store(db, redis)), redis, say, log_format)


def stop(as_json: AsJson = False) -> None:
    """End the personal broker now. Its state stays, and the next command that needs it starts it."""
    home = home_folder()
    allocations = _count_allocations(home)
    stopped = stop_broker(home)
    report(
        as_json, {"stopped": stopped}, "Stopped the personal broker." if stopped else "No personal broker is running."
    )
    if allocations:
        note(f"Its {counted(allocations, 'allocation')} will finish what is running, and wait until orphan_timeout.")


def _count_allocations(home: Path) -> int:
    with contextlib.suppress(TowlineError):
        if login := running_login(home):
            return sum(sum(site["allocations"].values()) for site in Api(login, timeout=2.0).get("sites"))
    return 0


def login(
    urls: Annotated[list[str], typer.Argument(metavar="URL...", help="A broker, or several of one store.")],
    pin: Annotated[str | None, typer.Option(metavar="FINGERPRINT", help="Of the broker's certificate.")] = None,
    as_json: AsJson = False,
) -> None:
    """Use this broker from now on. The token comes from TOWLINE_TOKEN, standard input or a prompt."""
    url = checked_url(",".join(urls))
    token = os.environ.get("TOWLINE_TOKEN")
    if not token:
        token = typer.prompt("Token", hide_input=True, err=True) if sys.stdin.isatty() else sys.stdin.readline()
    if not token or not token.strip():
        raise InputError("no token was given", fix="Pass it on standard input, or in TOWLINE_TOKEN.")
    chosen = checked_login(url, token, pin or os.environ.get("TOWLINE_PIN"), "argument")
    user = greet_all(chosen)
    save_login(home_folder(), Login(chosen.url, chosen.token, chosen.pin, "login"))
    report(as_json, {"url": chosen.url, "user": user}, f"Logged in to {chosen.url} as {user}.")


def logout() -> None:
    """Forget the saved login, and go back to the personal broker."""
    forget_login(home_folder())
    say("Commands now use your personal broker.")


def _request_rate(text: str) -> float:
    with contextlib.suppress(ValueError):
        if (rate := math.inf if text == "unlimited" else float(text)) >= 1:
            return rate
    raise InputError(f"--max-request-rate cannot be {text!r}", fix="Give a number from 1 up, or `unlimited`.")


def _request_size(text: str) -> int:
    size = parse_option("--max-request-size", parse_size, text)
    if size < _LEAST_REQUEST_MB * MB:
        raise InputError(f"--max-request-size must be at least {_LEAST_REQUEST_MB}MB")
    return size


def _store(db: str | None, redis: str | None) -> Path | str | None:
    database = None if db is None else locate(db)
    if redis is not None:
        if not isinstance(database, str):
            raise InputError(
                "--redis is for brokers that share a PostgreSQL store", fix="Give --db postgresql://... too."
            )
        check_redis(redis)
    return database
