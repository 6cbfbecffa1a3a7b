"""The zipapp's command line. Programs write it, so numbers are plain: bytes and seconds."""

from __future__ import annotations

import argparse
import sys


class Options(argparse.Namespace):
    url: str
    pin: str | None
    token_file: str
    token: str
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


def parse_options(argv: list[str]) -> Options:
    parser = argparse.ArgumentParser(prog="pilot.pyz", description="Run Towline tasks on this node.")
    parser.add_argument("--url", required=True, help="the broker")
    parser.add_argument("--pin", help="the fingerprint of the broker's certificate")
    parser.add_argument("--token-file", required=True, help="holds the token on its first line; - is standard input")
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
    options = parser.parse_args(argv, Options())
    try:
        options.token = _first_line(options.token_file).strip()
    except OSError as error:
        parser.error(f"cannot read the token: {error}")
    return options


def _first_line(path: str) -> str:
    if path == "-":
        return sys.stdin.readline()
    with open(path) as file:
        return file.readline()
