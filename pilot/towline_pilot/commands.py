"""What the zipapp can be asked to do. Without a command's name it is a pilot."""

from __future__ import annotations

import sys

from towline_pilot.connection import BrokerError, Connection
from towline_pilot.errands import within
from towline_pilot.guardian import guard
from towline_pilot.homecoming import bring_home
from towline_pilot.options import parse_failure_options, parse_options, parse_unspool_options
from towline_pilot.spool import Spool
from towline_pilot.ways import Ways

_REPORT_SECONDS = 10.0
_REPORTED_CHARACTERS = 4000


def main(argv: list[str]) -> int:
    command = {"relay": _relay, "report-failure": _report_failure, "unspool": _unspool}.get(argv[0]) if argv else None
    return command(argv[1:]) if command else guard(parse_options(argv))


def _relay(argv: list[str]) -> int:
    from towline_pilot import relay

    return relay.main(argv)


def _report_failure(argv: list[str]) -> int:
    options = parse_failure_options(argv)
    output = sys.stdin.buffer.read().decode(errors="replace")[-_REPORTED_CHARACTERS:]
    connection = Connection(Ways(options), options.token)
    try:
        within(_REPORT_SECONDS, lambda: connection.report_failure(output, _REPORT_SECONDS / 3))
    except (BrokerError, TimeoutError) as error:
        return _fail(f"could not report the failure: {error}")
    return 0


def _unspool(argv: list[str]) -> int:
    options = parse_unspool_options(argv)
    assert options.spool
    try:
        problems = bring_home(Spool(options.spool, options.broker_id), Ways(options))
    except (BrokerError, OSError) as error:
        problems = [str(error)]
    return _fail("\n".join(problems)) if problems else 0


def _fail(reason: str) -> int:
    print(reason, file=sys.stderr)
    return 1
