"""Calls to an outpost as JSON, for a site agent. Neither end trusts the other further than these types."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, get_type_hints

import msgspec

from towline_core.errors import TowlineError
from towline_sites.adapter import FullError, LoginError, OutageError, RelayError, SiteError
from towline_sites.outpost import Outpost

_METHODS: dict[str, Callable[..., Any]] = {
    method.__name__: method for method in (Outpost.submit, Outpost.poll, Outpost.cancel, Outpost.conclude, Outpost.tend)
}
_ERRORS = {error.__name__: error for error in (FullError, LoginError, OutageError, RelayError)}

log = logging.getLogger(__name__)


class Call(msgspec.Struct):
    id: str
    method: str
    args: list[Any]


class Failure(msgspec.Struct):
    kind: str
    cause: str
    fix: str | None
    uncertain: bool


class Answer(msgspec.Struct):
    id: str
    result: Any = None
    failure: Failure | None = None


def pack_call(call_id: str, method: Callable[..., Any], args: Sequence[Any]) -> Call:
    return Call(call_id, method.__name__, msgspec.to_builtins(list(args)))


def carry_out(outpost: Outpost, call: Call) -> Answer:
    try:
        method = _METHODS[call.method]
        *kinds, _ = get_type_hints(method).values()
        args = [msgspec.convert(value, kind) for value, kind in zip(call.args, kinds, strict=True)]
    except (KeyError, ValueError, msgspec.ValidationError):
        fix = "Run the agent from the broker's version of Towline."
        return Answer(call.id, failure=Failure("", f"the agent cannot understand the call {call.method}", fix, False))
    try:
        return Answer(call.id, msgspec.to_builtins(method(outpost, *args)))
    except TowlineError as error:
        uncertain = isinstance(error, SiteError) and error.uncertain
        return Answer(call.id, failure=Failure(type(error).__name__, error.cause, error.fix, uncertain))
    except Exception as error:
        log.exception("the call %s failed", call.method)
        return Answer(call.id, failure=Failure("", f"the agent failed: {error!r}", "See its output.", True))


def unpack_answer(method: Callable[..., Any], answer: Answer) -> Any:
    if failure := answer.failure:
        raise _ERRORS.get(failure.kind, SiteError)(failure.cause, fix=failure.fix, uncertain=failure.uncertain)
    try:
        return msgspec.convert(answer.result, get_type_hints(method)["return"])
    except msgspec.ValidationError as error:
        raise SiteError(f"cannot understand the agent's answer: {error}", uncertain=True) from None
