"""Checks for the values in a site's description, whether it came from a site file or as JSON."""

import json
import math
import posixpath
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import urlsplit

from towline_core.classad import parse
from towline_core.errors import InputError, did_you_mean
from towline_core.forecast import is_url
from towline_wire.brokers import join_urls
from towline_wire.units import MB, format_duration, format_size

T = TypeVar("T")
KeyPath = tuple[str | int, ...]

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
_ATTRIBUTE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
_LONGEST = 3650 * 86400
_LARGEST = 2**63 - 1
_LAST_MOMENT = 2**33
_DESTINATION = re.compile(r"(ssh://)?[\w.\[][\w.@:%+=\[\]-]*", re.ASCII)
_SSH_FLAGS = "46AaCgKkqvXxYy"
_SSH_OPTIONS_WITH_VALUE = "BbcEeFIiJlmoPpS"


class FieldError(InputError):
    """A mistake at one key of a site. The file reader turns `path` into a line."""

    def __init__(self, path: KeyPath, cause: str, fix: str | None) -> None:
        super().__init__(cause, fix=fix)
        self.path = path


@dataclass(frozen=True)
class Value:
    """A value that has not been checked yet, and the keys that lead to it."""

    raw: Any
    path: KeyPath = ()

    @property
    def key(self) -> str:
        return next((step for step in reversed(self.path) if isinstance(step, str)), "a site")

    def child(self, step: str | int) -> "Value":
        return Value(self.raw[step], (*self.path, step))

    def error(self, cause: str, fix: str | None) -> FieldError:
        return FieldError(self.path, cause, fix)

    def must_be(self, wanted: str, example: str) -> FieldError:
        shown = json.dumps(self.raw, default=str) if isinstance(self.raw, str | bool | list | dict) else str(self.raw)
        shown = shown if len(shown) <= 60 else shown[:57] + "..."
        return self.error(f"{self.key} must be {wanted}, not {shown}", f"Write it like {self.key} = {example}.")

    def text(self, example: str = '"text"') -> str:
        if not isinstance(self.raw, str):
            raise self.must_be("text in quotes", example)
        if _NOT_TEXT.search(self.raw):
            raise self.error(f"{self.key} holds a NUL or an invalid character", "Remove that character.")
        return self.raw

    def filled_text(self) -> str:
        if not self.text().strip():
            raise self.error(f"{self.key} holds an empty value", "Fill it in, or leave it out.")
        return self.text()

    def one_of(self, names: Sequence[str], kind: str, kinds: str, example: str) -> str:
        if (name := self.text(example)) not in names:
            fix = did_you_mean(name, names) or f"The {kinds} are {', '.join(names)}."
            raise self.error(f"unknown {kind} {name!r}", fix)
        return name

    def count(self, least: int) -> int:
        if type(self.raw) is not int or not least <= self.raw <= 1_000_000:
            raise self.must_be(f"a whole number from {least} to a million", "4")
        return self.raw

    def seconds(self) -> float:
        if type(self.raw) not in (int, float) or not abs(self.raw) <= _LONGEST:
            raise self.must_be("a duration of at most ten years", '"2h"')
        if self.raw < 1:
            raise self.error(f"{self.key} is {format_duration(self.raw)}, which is too short", "Give 1s or more.")
        return float(self.raw)

    def memory(self) -> int:
        if type(self.raw) is not int or not 0 <= self.raw <= _LARGEST:
            raise self.must_be("a size that a machine can have", '"32GB"')
        if self.raw < MB:
            fix = "Give 1MB or more, or leave it out to take the cluster's default."
            raise self.error(f"{self.key} is {format_size(self.raw)}, which is too little", fix)
        return self.raw

    def money(self) -> float:
        if type(self.raw) not in (int, float) or not 0 <= self.raw <= 1e12:
            raise self.must_be("a number from 0, without a currency", "0.25")
        return float(self.raw)

    def positive(self, most: float, wanted: str, example: str) -> float:
        if type(self.raw) not in (int, float) or not 0 < self.raw <= most:
            raise self.must_be(wanted, example)
        return float(self.raw)

    def flag(self) -> bool:
        if not isinstance(self.raw, bool):
            raise self.must_be("true or false, without quotes", "true")
        return self.raw

    def moment(self) -> float:
        if type(self.raw) not in (int, float) or not 0 < self.raw < _LAST_MOMENT:
            raise self.must_be("a date and a time", "2031-05-04T09:00:00+02:00")
        return float(self.raw)

    def each(self, check: Callable[["Value"], T], example: str) -> tuple[T, ...]:
        if not isinstance(self.raw, list | tuple):
            raise self.must_be("a list", example)
        return tuple(check(self.child(index)) for index in range(len(self.raw)))

    def table(self) -> dict[str, "Value"]:
        if not isinstance(self.raw, dict):
            raise self.must_be("a table of keys and values", "{ key = 1 }")
        return {str(key): self.child(key) for key in self.raw}


def site_name(value: Value) -> str:
    """Names go into URLs and folder names."""
    if not _NAME.fullmatch(value.text('"cluster"')):
        fix = "Use up to 64 letters, digits, dots, dashes and underscores, starting with a letter or a digit."
        raise value.error(f"{value.raw!r} cannot be a site's name", fix)
    return value.text()


def watts(value: Value) -> float:
    return value.positive(1e6, "a number of watts above 0, without a unit", "350")


def carbon(value: Value) -> float:
    """Even sun and wind have the footprint of their plant."""
    return value.positive(5000, "grams of CO2 for each kWh, above 0 and at most 5000, without a unit", "230")


def energy_price(value: Value) -> float:
    return value.positive(1e9, "the price of a kWh, above 0 and without a currency", "0.25")


def check_idle_draw(shape: Value, busy: str, idle: str) -> None:
    if shape.raw.get(idle) is None:
        return
    if shape.raw.get(busy) is None:
        raise shape.child(idle).error(f"this shape has {idle}, but no {busy}", f"Add {busy}, the draw when busy.")
    if shape.raw[idle] > shape.raw[busy]:
        raise shape.child(idle).error(f"{idle} is more than {busy}", f"Give {busy} as the whole draw when busy.")


def node_folder(value: Value) -> str:
    if not value.text('"/scratch"').startswith(("/", "~", "$")):
        raise value.must_be("a path on the nodes that starts with /, ~ or a $VARIABLE", '"/scratch/$USER"')
    return value.text()


def shared_folder(value: Value) -> str:
    """It is compared with submitters' paths, so nothing in it can be left for the nodes to expand."""
    if not value.text('"/data"').startswith("/"):
        raise value.must_be("a list of whole paths, each the same here and on the nodes", '["/data", "/home"]')
    return "/" + posixpath.normpath(value.text()).lstrip("/")


def broker_url(value: Value) -> str:
    example = '"https://head:8650"'
    text = value.text(example)
    try:
        return join_urls([text])
    except ValueError:
        raise value.must_be("an https:// or http:// address, or several of one kind with commas", example) from None


def forecast(value: Value) -> str:
    example = '"grid.csv"'
    text = value.text(example)
    with suppress(ValueError):
        if text.strip() and ("://" not in text or (is_url(text) and urlsplit(text).hostname)):
            return text
    raise value.must_be("a file, or an https:// or http:// address", example)


def expression(value: Value) -> str:
    text = value.text("'TARGET.RequestCpus <= 4'")
    try:
        parse(text)
    except InputError as error:
        raise value.error(f"{value.key} is not a ClassAd expression: {error.cause}", error.fix) from None
    return text


def just(word: str) -> Callable[[Value], str]:
    def check(value: Value) -> str:
        if value.raw != word:
            raise value.must_be(f'"{word}" or left out', f'"{word}"')
        return word

    return check


def ssh_destination(value: Value) -> str:
    """Old releases of OpenSSH hand the name to a shell, within a ProxyCommand."""
    example = '["alice@box1", "box2"]' if value.key == "hosts" else '"alice@login.example.org"'
    if not _DESTINATION.fullmatch(value.text(example)):
        raise value.must_be("a host as you name it to ssh, with any options in ssh_options", example)
    return value.text()


def hosts(value: Value) -> tuple[str, ...]:
    return tuple(dict.fromkeys(value.each(ssh_destination, '["alice@box1", "box2"]')))


def ssh_options(value: Value) -> tuple[str, ...]:
    """A stray word would become the host or the command, and some options replace the command."""
    example = '["-J", "alice@gateway", "-p", "2222"]'
    words = value.each(Value.filled_text, example)
    remaining = iter(words)
    for word in remaining:
        option = re.fullmatch(rf"-[{_SSH_FLAGS}]*(?:([{_SSH_OPTIONS_WITH_VALUE}])(.*))?", word, re.DOTALL)
        if not option or word == "-" or (option[2] or "").startswith(" "):
            cause = f"ssh_options holds {word!r}, which is not one option for logging in"
            raise value.error(cause, f"Give each word on its own, like ssh_options = {example}.")
        if option[1] and not option[2] and next(remaining, None) is None:
            raise value.error(f"{word} in ssh_options has no value", f"Write it like ssh_options = {example}.")
    return words


def options(table: Value) -> dict[str, Any]:
    """Only the adapter knows what they mean. Here they just have to survive as JSON."""
    return {name: _option(value) for name, value in table.table().items()}


def _option(value: Value) -> Any:
    if len(value.path) > 20:
        raise value.error("options are nested too deeply", None)
    if isinstance(value.raw, dict):
        return options(value)
    return list(value.each(_option, "[]")) if isinstance(value.raw, list) else _scalar(value)


def directive(value: Value) -> str:
    example = '["--exclusive", "--comment=some text"]'
    text = value.text(example).strip()
    if not re.match(r"--?[A-Za-z]", text):
        raise value.must_be("options of the batch command, each starting with a dash", example)
    return text


def attributes(table: Value) -> dict[str, Any]:
    spellings: dict[str, str] = {}
    for name, value in table.table().items():
        if not _ATTRIBUTE_NAME.fullmatch(name):
            fix = "Use letters, digits and underscores, and do not start with a digit."
            raise value.error(f"{name!r} cannot be an attribute's name", fix)
        first = spellings.setdefault(name.lower(), name)
        if first != name:
            raise value.error(f"{first} and {name} are one attribute, as names ignore case", "Remove one of them.")
    return {name: _attribute(value) for name, value in table.table().items()}


def _attribute(value: Value) -> Any:
    return list(value.each(_scalar, "[]")) if isinstance(value.raw, list) else _scalar(value)


def _scalar(value: Value) -> bool | int | float | str:
    raw = value.raw
    if isinstance(raw, str):
        return value.text()
    if isinstance(raw, int) and abs(raw) <= _LARGEST:
        return raw
    if isinstance(raw, float) and math.isfinite(raw):
        return raw
    raise value.must_be("true, false, a number, text in quotes or a list of these", "true")
