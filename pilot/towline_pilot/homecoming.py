"""Bring a spool's entries home, by speaking for the pilots that left them."""

from __future__ import annotations

import contextlib
import json
import os
import random
import time

from towline_pilot.claims import Claim
from towline_pilot.connection import BrokerError, Connection, RefusedError
from towline_pilot.holdings import Holdings
from towline_pilot.log import log
from towline_pilot.spool import FORMAT, RECORD, Record, Spool
from towline_pilot.ways import Ways
from towline_wire.sync import LAST_SYNC, Result, payloads

_WAIT_FOR_OTHERS_SECONDS = 60.0
_LOOK_AGAIN_SECONDS = 0.2
_SYNC_TIMEOUT = 60.0
_TRIES = 3


class _LeftBehindError(Exception):
    """This process cannot bring the entry home, though a later one may."""


def bring_home(spool: Spool, ways: Ways) -> list[str]:
    """Says why each entry that is left is. Raises BrokerError if the broker cannot be reached at all."""
    spool.sweep()
    if spool.entries():
        # Before any claim: a process that is cut off must not stand in the way of one that is not.
        with contextlib.closing(Connection(ways)) as connection:
            connection.greet()
    claims: dict[str, Claim] = {}
    problems: dict[str, str] = {}
    give_up_at = time.monotonic() + _WAIT_FOR_OTHERS_SECONDS
    while waiting := [entry for entry in spool.entries() if entry not in problems]:
        random.shuffle(waiting)  # so that pilots which start together share the work
        for entry in waiting:
            try:
                _take_turn(spool, entry, claims.setdefault(entry, Claim(entry)), ways, give_up_at)
            except (_LeftBehindError, OSError) as error:
                problems[entry] = f"{entry} stays in the spool: {error}"
        if set(waiting) & set(spool.entries()) - problems.keys():
            time.sleep(_LOOK_AGAIN_SECONDS)
    return [problem for entry, problem in problems.items() if os.path.exists(entry)]


def _take_turn(spool: Spool, entry: str, claim: Claim, ways: Ways, give_up_at: float) -> None:
    try:
        is_ours = claim.take()
    except FileNotFoundError:  # its holder has just finished, or given up
        is_ours = False
    if is_ours:
        with claim.held() as server_time:
            _settle(entry, server_time, ways)
            spool.remove(entry)
    elif time.monotonic() > give_up_at:
        raise _LeftBehindError("another process is still bringing it home")


def _settle(entry: str, server_time: float, ways: Ways) -> None:
    """Returns once the entry is of no more use."""
    path = os.path.join(entry, RECORD)
    # Both times are the file server's, so the clocks of the two nodes need not agree.
    written_at = time.monotonic() - max(0.0, server_time - os.path.getmtime(path))
    try:
        _deliver(entry, _read(path), written_at, ways)
    except RefusedError as error:
        log(f"dropping {entry}, which the broker refused: {error}")
    except (ValueError, LookupError, TypeError) as error:
        log(f"dropping {entry}, which is damaged: {error!r}")


def _read(path: str) -> Record:
    with open(path, "rb") as file:
        record: Record = json.load(file)
    if record["format"] != FORMAT:
        raise _LeftBehindError(f"it has format {record['format']}, which needs another version of Towline")
    return record


def _deliver(entry: str, record: Record, written_at: float, ways: Ways) -> None:
    with contextlib.closing(Connection(ways, record["token"], record["pilot"])) as connection:
        for _ in range(_TRIES):
            try:
                results = [result for result in record["results"] if _upload(entry, result, connection)]
                _report(record, results, written_at, connection)
                log(f"brought home {len(results)} results from {entry}")
                return
            except RefusedError:
                raise
            except BrokerError as error:
                failure = error
            # If the broker is there, the trouble is this entry's, and must not keep a whole site from working.
            connection.greet()
    raise _LeftBehindError(str(failure))


def _upload(entry: str, result: Result, connection: Connection) -> bool:
    """False if the broker no longer wants this result."""
    digests = [payload["digest"] for payload in payloads(result) if "digest" in payload]
    try:
        for digest in digests:
            # An output that is not here was uploaded before its pilot was cut off.
            with contextlib.suppress(FileNotFoundError), open(os.path.join(entry, digest), "rb") as file:
                connection.upload(result["grant"], digest, file, os.fstat(file.fileno()).st_size)
    except RefusedError:
        return False
    return True


def _report(record: Record, results: list[Result], written_at: float, connection: Connection) -> None:
    holdings = Holdings(record["pilot"], record["description"], [])
    holdings.phase, holdings.number = "leaving", record["number"]
    for result in results:
        bundle, index, count = result["grant"]
        holdings.keep({**result, "grant": (bundle, index, count)}, written_at - result["age"])
    leap = 1
    while holdings.has_results or not holdings.in_step:
        if holdings.number >= LAST_SYNC - 1:
            raise RefusedError("it has already had this pilot's last word")
        request = holdings.next_request(time.monotonic(), None)
        holdings.apply(request, connection.sync(request, _SYNC_TIMEOUT), time.monotonic())
        # A process that died midway has used up an unknown count of numbers.
        leap = 1 if holdings.in_step else 2 * leap
        holdings.number += leap - 1
