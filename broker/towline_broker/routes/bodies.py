"""What a request's body may be. Routes get only JSON that is bounded, and that the store can hold."""

import asyncio
import json
import math
import re
from typing import Any, NamedTuple, NoReturn

from starlette.requests import ClientDisconnect
from starlette.types import Receive

from towline_core.errors import InputError, TowlineError
from towline_wire.units import MB, format_size

MAX_NESTING = 32

_STALLED_SECONDS = 120.0
_SQUARE_BRACKETS = bytes.maketrans(b"{}", b"[]")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_STRING = re.compile(rb'"[^"]*"?')
_MAYBE_SURROGATE = re.compile(rb"\\u[dD]")


class TooLargeError(InputError):
    pass


class StalledError(TowlineError):
    pass


class BodyRule(NamedTuple):
    limit: int | None  # None: the route streams it to disk, within the disk's room and the user's quota
    has_file_names: bool = False  # which hold lone surrogates where they are not UTF-8, and must keep them
    fix: str = "Send less in one request."


USUAL = BodyRule(1 * MB)


class BodyRules:
    def __init__(self, submission_limit: int) -> None:
        fix = "Shorten the tasks' descriptions, or ask the broker's admin to raise `towline broker --max-request-size`."
        submission = BodyRule(submission_limit, True, fix)
        # Only the first can be set: pilots and clients cut their other messages to fit these.
        self.by_pattern = {
            re.compile(pattern): rule
            for pattern, rule in {
                "POST /v1/pilot/sync": BodyRule(32 * MB),
                "PUT /v1(/pilot/[^/]+/tasks/[^/]+/[^/]+)?/blobs/[^/]+": BodyRule(None),
                "POST /v1/drafts/[^/]+/(tasks|publication|opening|whole)": submission,
                "POST /v1/bundles/[^/]+/additions": submission,
                "PATCH /v1/bundles/[^/]+/needs": BodyRule(8 * MB, True),
                "POST /v1/(blobs|agent/answer|bundles/[^/]+/deliveries)": BodyRule(8 * MB),
            }.items()
        }
        self.largest = max(rule.limit or 0 for rule in self.by_pattern.values())

    def find(self, method: str, path: str) -> BodyRule:
        request = f"{method} {path}"
        return next((rule for pattern, rule in self.by_pattern.items() if pattern.fullmatch(request)), USUAL)


def check_size(size: int, rule: BodyRule) -> None:
    if rule.limit is not None and size > rule.limit:
        cause = f"this request is larger than the {format_size(rule.limit)} that the broker takes here"
        raise TooLargeError(cause, fix=rule.fix)


async def read_body(receive: Receive, rule: BodyRule) -> bytes:
    """Counts what comes, since a chunked body declares no length."""
    body = bytearray()
    while True:
        try:
            async with asyncio.timeout(_STALLED_SECONDS):
                message = await receive()
        except TimeoutError:
            raise StalledError("the rest of this request did not come", fix="Send it again.") from None
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        body += message.get("body", b"")
        check_size(len(body), rule)
        if not message.get("more_body"):
            return bytes(body)


def checked_json(body: bytes, rule: BodyRule, *, numbers: bool) -> bytes:
    """The body, with any lone surrogates escaped. Without `numbers`, the route must bound those itself."""
    if b"\0" in body:  # `json` would take it for UTF-16, which the check of nesting cannot read
        raise InputError("this request is not JSON in UTF-8")
    if _is_too_deep(body):
        raise InputError(f"this request is not JSON, or is nested more than {MAX_NESTING} deep")
    may_need_escapes = not rule.has_file_names and (not body.isascii() or _MAYBE_SURROGATE.search(body))
    if not (body and (numbers or may_need_escapes)):
        return body
    try:
        value = json.loads(body, **(_CHECKING_NUMBERS if numbers else {}))
    except ValueError as error:
        raise InputError(f"this request is not JSON: {error}") from None
    return json.dumps(_escaped(value)).encode() if may_need_escapes else body


def _is_too_deep(body: bytes) -> bool:
    """Without parsing: walking a large submission in Python would take longer than storing it."""
    marks = body.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_SQUARE_BRACKETS, _NOT_STRUCTURE)
    brackets = _STRING.sub(b"", marks.replace(b'""', b""))
    for levels_left in range(MAX_NESTING, -1, -1):
        if brackets.count(b"[") <= levels_left:
            return False
        brackets = brackets.replace(b"[]", b"")  # the innermost level
    return True


def _integer(text: str) -> int:
    return int(text) if len(text) < 19 or (len(text) < 21 and abs(int(text)) < 2**63) else _refuse(text)


def _real(text: str) -> float:
    return number if math.isfinite(number := float(text)) else _refuse(text)


def _refuse(text: str) -> NoReturn:
    raise InputError(f"the number {text[:40]} is out of range", fix="Numbers must be finite, and fit in 64 bits.")


_CHECKING_NUMBERS: dict[str, Any] = {"parse_int": _integer, "parse_float": _real, "parse_constant": _refuse}


def _escaped(value: Any) -> Any:
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, dict):
        return {_escaped(key): _escaped(each) for key, each in value.items()}
    return list(map(_escaped, value)) if isinstance(value, list) else value
