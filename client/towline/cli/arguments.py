"""Arguments that several commands take."""

import re
from collections.abc import Callable
from typing import Annotated, TypeVar

import typer

from towline._bundle import Bundle
from towline._client import Client
from towline._dag.bundle import DagBundle
from towline._embedded.follower import follow
from towline.cli.placing import chosen_client
from towline_core.errors import InputError

T = TypeVar("T")

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
Target = Annotated[str, typer.Argument(metavar="BUNDLE[.TASK]", help="A bundle such as 7, or a task such as 7.3.")]
BundleNumber = Annotated[str, typer.Argument(metavar="BUNDLE", help="A bundle's number.")]
SubmitFile = Annotated[
    str, typer.Argument(metavar="FILE", help="An HTCondor submit file, or a DAGMan file that ends in .dag.")
]
Macros = Annotated[
    list[str] | None, typer.Argument(metavar="[NAME=VALUE]...", help="Macros, set before the file is read.")
]
AllowCommands = Annotated[bool, typer.Option("--allow-commands", help="Let the file's `include` lines run commands.")]


def connect() -> Client:
    """Also brings the follower back, if it left with work undone."""
    client = chosen_client()
    follow(client._api, client._home)
    return client


def find_target(text: str) -> tuple[Bundle, int | None]:
    match = re.fullmatch(r"([0-9]{1,15})(?:\.(?:([0-9]{1,15})|(\S+)))?", text.strip())
    bundle = connect().bundle(int(match[1])) if match else None
    if match and match[3] and isinstance(bundle, DagBundle):
        return bundle, bundle.task_of(match[3])
    if not match or match[3] or bundle is None:
        raise InputError(f"{text!r} names no bundle or task", fix="Write 7 for a bundle, or 7.3 for its task 3.")
    return bundle, None if match[2] is None else int(match[2])


def find_bundle(text: str) -> Bundle:
    bundle, task = find_target(text)
    if task is not None:
        raise InputError(f"{text} is a task, but this command takes a whole bundle", fix=f"Write {bundle.number}.")
    return bundle


def parse_pairs(pairs: list[str] | None) -> dict[str, str]:
    parsed = {}
    for pair in pairs or ():
        name, equals, value = pair.partition("=")
        if not (equals and name.strip()):
            fix = "Leave no space around the =, and quote a value that has spaces in it."
            raise InputError(f"{pair!r} is not of the form NAME=VALUE", fix=fix)
        parsed[name.strip()] = value
    return parsed


def parse_option(option: str, parse: Callable[[str], T], text: str) -> T:
    """For a size or a duration, which must be above zero."""
    try:
        value = parse(text)
    except ValueError as error:
        raise InputError(f"{option}: {error}") from None
    if not value:
        raise InputError(f"{option} must be more than zero")
    return value
