"""The zipapp's command lines. Programs write them, so numbers are plain: bytes and seconds."""

from __future__ import annotations

import argparse
import os
import re
import sys

from towline_pilot.desktop.hours import Hours
from towline_pilot.preemption import CLOUDS
from towline_wire.brokers import checked_url, join_urls
from towline_wire.tls import parse_pin


class Options(argparse.Namespace):
    url: list[str]  # each may name several brokers
    relay_url: list[str]
    relay_file: str | None
    pin: str | None
    token_file: str
    token: str
    spool: str | None
    broker_id: str
    scratch: str | None
    host: str | None
    cpus: int | None
    memory: int | None
    gpus: int | None
    walltime: float | None
    idle_timeout: float
    orphan_timeout: float
    attr: list[str]
    tether: bool
    batch: bool
    self_test: bool
    gpu_clocks: bool
    cloud: str | None
    desktop: bool
    hours: Hours | None
    idle_after: float
    max_load: float


def parse_options(argv: list[str]) -> Options:
    parser = _calling_home("", "Run Towline tasks on this node. Other commands: relay, report-failure, unspool.")
    _add_token(parser)
    _add_spool(parser, required=False)
    parser.add_argument("--scratch", help="where to make the working folder")
    parser.add_argument("--host", help="this node's name")
    parser.add_argument("--cpus", type=int)
    parser.add_argument("--memory", type=int, help="bytes")
    parser.add_argument("--gpus", type=int)
    parser.add_argument("--walltime", type=float, help="seconds until the pilot must be gone")
    parser.add_argument("--idle-timeout", type=float, default=120.0, help="seconds; inf for never")
    parser.add_argument("--orphan-timeout", type=float, default=7200.0, help="seconds to wait for a silent broker")
    parser.add_argument("--attr", action="append", default=[], metavar="NAME=EXPR")
    parser.add_argument("--tether", action="store_true", help="leave when standard input closes")
    parser.add_argument("--batch", action="store_true", help="a batch system may signal the tasks themselves")
    parser.add_argument("--self-test", action="store_true", help="tell the broker what works on this node")
    parser.add_argument("--gpu-clocks", action="store_true", help="a task may be run at a lower GPU clock")
    parser.add_argument("--cloud", choices=CLOUDS, help="leave when this cloud gives notice of preemption")
    _add_desktop(parser)
    options = parser.parse_args(argv, Options())
    if options.spool and not options.broker_id:
        parser.error("--spool needs --broker-id")
    return _completed(parser, options)


def parse_failure_options(argv: list[str]) -> Options:
    parser = _calling_home("report-failure", "Tell the broker why no pilot started: the rest of standard input.")
    _add_token(parser)
    return _completed(parser, parser.parse_known_args(argv, Options())[0])


def parse_unspool_options(argv: list[str]) -> Options:
    parser = _calling_home("unspool", "Bring home the results that cut-off pilots have left.")
    _add_spool(parser, required=True)
    return _completed(parser, parser.parse_known_args(argv, Options())[0])


def _calling_home(command: str, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"pilot.pyz {command}".strip(), description=description, allow_abbrev=False)
    parser.add_argument("--url", type=_urls, action="append", default=[], help="brokers, with commas; may be repeated")
    parser.add_argument("--relay-url", type=checked_url, action="append", default=[], help="a relay; may be repeated")
    parser.add_argument("--relay-file", type=_path, help="holds the relay's current URL on its first line")
    parser.add_argument("--pin", type=parse_pin, help="the fingerprint of the broker's certificate")
    return parser


def _add_token(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--token-file", required=True, help="holds the token on its first line; - is standard input")


def _add_spool(parser: argparse.ArgumentParser, *, required: bool) -> None:
    parser.add_argument("--spool", type=_path, required=required, help="where cut-off pilots leave their results")
    parser.add_argument("--broker-id", type=_name, required=required, help="keeps brokers apart in the spool")


def _add_desktop(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--desktop", action="store_true", help="work only while the owner does not need the machine")
    parser.add_argument("--hours", type=Hours, help="when a desktop may work, such as 19:00-07:00,sat,sun")
    parser.add_argument("--idle-after", type=float, default=300.0, help="seconds after its owner's last input")
    parser.add_argument("--max-load", type=float, default=25.0, help="percent of its CPUs, for other programs")


def _completed(parser: argparse.ArgumentParser, options: Options) -> Options:
    if not (options.url or options.relay_url):
        parser.error("give --url or --relay-url")
    if "token_file" in options:
        try:
            options.token = _first_line(options.token_file).decode(errors="replace").strip()
        except OSError as error:
            parser.error(f"cannot read the token: {error}")
    return options


def _urls(text: str) -> str:
    try:
        return join_urls([text])
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _path(text: str) -> str:
    """Absolute, because the pilot moves to its working folder."""
    return os.path.abspath(os.path.expanduser(text))


def _name(text: str) -> str:
    if not re.fullmatch(r"[\w-][\w.-]*", text):
        raise argparse.ArgumentTypeError(f"{text!r} cannot name a folder; use letters, digits and -")
    return text


def _first_line(path: str) -> bytes:
    if path == "-":
        return sys.stdin.buffer.readline()
    with open(path, "rb") as file:
        return file.readline()
