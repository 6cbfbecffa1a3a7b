"""Read what a pilot sends. A value that is let in here is stored, and later read on behalf of other people."""

import json
import operator
from functools import cache, reduce
from types import UnionType
from typing import Annotated, Any, NotRequired, TypedDict, Union, get_args, get_origin, get_type_hints, is_typeddict

import msgspec

from towline_core.errors import InputError
from towline_wire.power import Statement
from towline_wire.sync import SyncReply, SyncRequest

_Integer = Annotated[int, msgspec.Meta(gt=-(2**62), lt=2**62)]
_Real = Annotated[float, msgspec.Meta(ge=-1e15, le=1e15)]
# These become dates. Rounding may leave one a little below zero.
_Elapsed = Annotated[float, msgspec.Meta(ge=-60, le=1e9)]
_Name = Annotated[str, msgspec.Meta(max_length=255)]
_NARROWER: dict[str, Any] = {
    "pilot": _Name,
    "age": _Elapsed,
    "runtime": _Elapsed,
    "started": list[tuple[tuple[_Integer, _Integer, _Integer], _Elapsed]],
    **dict.fromkeys(("cpu_joules", "gpu_joules"), Annotated[float, msgspec.Meta(ge=0, le=1e15)]),
    **dict.fromkeys(Statement.__annotations__, Annotated[float, msgspec.Meta(gt=0, le=1e9)]),
    "gpu_clock": Annotated[int, msgspec.Meta(gt=0, le=1_000_000)],
}
_MOST_CPUS = 100_000
_MOST_GPUS = 10_000
# Some network file systems say that they have 8 EiB free.
_MOST_BYTES = 2**62


def _bounded(kind: Any) -> Any:
    """The same type with a range for each number, so that a field that is added to a message has one too."""
    if is_typeddict(kind):
        fields = {name: _NARROWER.get(name) or _bounded(hint) for name, hint in get_type_hints(kind).items()}
        fields |= {name: NotRequired[fields[name]] for name in kind.__optional_keys__}
        return TypedDict(kind.__name__, fields)  # type: ignore[operator]
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return reduce(operator.or_, map(_bounded, arguments))
    if origin in (list, tuple, dict):
        return origin[tuple(map(_bounded, arguments))]
    return {int: _Integer, float: _Real}.get(kind, kind)


BoundedSync = _bounded(SyncRequest)


class Parking(msgspec.Struct):
    pilot: str


class StartFailure(msgspec.Struct):
    output: str


_decoder = cache(msgspec.json.Decoder)


def read_message(body: bytes, kind: Any) -> Any:
    try:
        return _decoder(kind).decode(body)
    except (ValueError, msgspec.DecodeError) as error:
        raise InputError(f"this is not a pilot's message: {error}") from None


def read_sync(body: bytes) -> SyncRequest:
    request: SyncRequest = read_message(body, BoundedSync)
    if "\0" in request["pilot"]:
        raise InputError("a pilot's id cannot hold a NUL character")
    if not all("grant" in result and "outcome" in result for result in request["ended"]):
        raise InputError("each result must name its grant and its outcome")
    if request["inventory"]:
        description = request["inventory"]["description"]
        description["resources"] = _resources(description["resources"])
        description["attributes"] = {name: each for name, each in description["attributes"].items() if _fits(each)}
    return request


def reply_bytes(reply: SyncReply) -> bytes:
    try:
        return msgspec.json.encode(reply)
    except UnicodeEncodeError:  # a file name that is not UTF-8 holds lone surrogates, which need escapes
        return json.dumps(reply).encode()


def _resources(offered: list[Any]) -> list[int]:
    if len(offered) < 4 or not all(type(amount) is int and amount >= 0 for amount in offered[:4]):
        raise InputError("a pilot's CPUs, memory, disk and GPUs must be whole numbers, and none below zero")
    cpus, memory, disk, gpus = offered[:4]
    if cpus > _MOST_CPUS or gpus > _MOST_GPUS:
        raise InputError(f"a pilot may offer at most {_MOST_CPUS:,} CPUs and {_MOST_GPUS:,} GPUs")
    return [cpus, min(memory, _MOST_BYTES), min(disk, _MOST_BYTES), gpus]


def _fits(attribute: Any) -> bool:
    return not isinstance(attribute, int) or abs(attribute) < 2**63
