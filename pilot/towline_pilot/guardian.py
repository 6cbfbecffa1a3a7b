"""The process that is started. The pilot is its child, and each cleans up when the other dies."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import sys
import tempfile

from towline_containers import janitor
from towline_pilot.agent import Agent
from towline_pilot.clocks.locks import records_folder, restore_abandoned
from towline_pilot.connection import BrokerError, Connection
from towline_pilot.errands import within
from towline_pilot.folders import remove_tree
from towline_pilot.holdings import last_word
from towline_pilot.log import log
from towline_pilot.options import Options
from towline_pilot.processes import adopt_orphans, children, fork, kill_children, wake_on
from towline_pilot.spool import Spool
from towline_pilot.ways import Ways

_EVICTING = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_LAST_WORD_SECONDS = 8.0
_RESTORING_SECONDS = 20.0


def guard(options: Options) -> int:
    pilot_id = os.urandom(12).hex()
    try:
        folder = os.path.realpath(tempfile.mkdtemp(prefix="towline-", dir=options.scratch))
    except OSError as error:
        log(f"cannot make a working folder: {error}. Set `scratch` in the site file, or TMPDIR.")
        return 1
    inherited = children()  # such as a personal broker, if this process was `towline pilot` before
    janitor.hire(os.environ)  # before we adopt orphans, so that it outlives every sweep
    adopt_orphans()
    # The pilot reads the end of this pipe as its eviction, so it needs no signal and notices our death too.
    lifeline, held_end = os.pipe()

    def run_pilot() -> int:
        os.close(held_end)
        os.setsid()
        return Agent(options, pilot_id, folder, lifeline).run()

    status = _watch(fork(run_pilot), held_end, options.tether)
    kill_children(spare=inherited)
    if options.gpu_clocks:
        with contextlib.suppress(TimeoutError):
            within(_RESTORING_SECONDS, lambda: restore_abandoned(records_folder(os.environ)))
    remove_tree(folder)
    if status < 0:
        log(f"killed by signal {-status}; its tasks have been ended and will run again")
    if status:
        with contextlib.suppress(BrokerError, TimeoutError):
            within(_LAST_WORD_SECONDS, lambda: _say_last_word(options, pilot_id))
    return status if status >= 0 else 128 - status


def _say_last_word(options: Options, pilot_id: str) -> None:
    # The broker hears nothing from a pilot after that, so its spooled results would be lost.
    if not (options.spool and Spool(options.spool, options.broker_id).holds(pilot_id)):
        Connection(Ways(options), options.token, pilot_id).sync(last_word(pilot_id), timeout=3.0)


def _watch(pilot: int, held_end: int, tethered: bool) -> int:
    signals: list[int] = []
    # Under nohup a hang-up stays ignored.
    heeded = [number for number in _EVICTING if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN]
    wakeup = wake_on([*heeded, signal.SIGCHLD], signals.append)
    watched = [wakeup, sys.stdin.fileno()] if tethered else [wakeup]
    with open(held_end, "wb") as lifeline:
        while True:
            ended, status = os.waitpid(pilot, os.WNOHANG)
            if ended:
                return os.waitstatus_to_exitcode(status)
            if any(number in _EVICTING for number in signals):
                lifeline.close()
            for descriptor in select.select(watched, [], [])[0]:
                if not os.read(descriptor, 4096):
                    watched.remove(descriptor)
                    lifeline.close()
