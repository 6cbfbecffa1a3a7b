"""Cut Towline's modules off from real clocks, randomness, processes and sockets, for the length of one seed."""

import asyncio
import contextlib
import logging
import os
import random
import secrets
import sys
import time
from functools import cache, partial
from types import SimpleNamespace

from simulation.disk import Room
from simulation.network import Connection
from towline_broker.duplicates import choice
from towline_broker.store import sqlite, writer
from towline_pilot import homecoming, lines, runner
from towline_pilot.log import log

_NO_THREAD = SimpleNamespace(Thread=lambda **options: SimpleNamespace(start=lambda: None))


@contextlib.contextmanager
def standing_in(timeline):
    def token(size=32):
        return timeline.chance.randbytes(size).hex()

    clocks = {
        "monotonic": lambda: timeline.current.monotonic(),
        "time": lambda: timeline.current.wall_time(),
        "sleep": lambda seconds: timeline.current.sleep(seconds),
    }
    standins = {
        "time": SimpleNamespace(**vars(time) | clocks),
        "secrets": SimpleNamespace(token_hex=token, token_urlsafe=token),
        "random": timeline.chance,
        "log": lambda line: timeline.current.log(line),
    }
    replacements = [
        *((module, name, standins[name]) for module, name in _imports()),
        (os, "fsync", lambda descriptor: None),
        (writer, "threading", _NO_THREAD),
        (sqlite, "Room", Room),
        (homecoming, "Connection", Connection),
        (runner, "fork_slot", lambda *args, **options: timeline.current.fork_slot()),
        (runner, "make_job", lambda task, staged, *args, **options: (task, staged)),
        (runner, "make_sequel", lambda task, staged, slot, site: (task, staged) if slot.is_like(task) else None),
        (lines, "_BRIEF_SECONDS", 0.3),  # so that more than the tiniest are lined up
        (lines, "_YOUNG_SECONDS", 0.3),
        (choice, "_LEAST_DELAY_SECONDS", 0.1),  # or the storm would be over before any task was a straggler
        (runner, "kill_children", lambda spare: None),
        (runner, "os", SimpleNamespace(**vars(os) | {"waitpid": lambda *args: None})),
    ]
    logger = logging.getLogger("towline_broker")
    replacements += [(logger, "handlers", [_Complaints(timeline)]), (logger, "propagate", False)]
    with contextlib.ExitStack() as stack:
        for owner, name, standin in replacements:
            stack.callback(partial(setattr, owner, name, getattr(owner, name)))
            setattr(owner, name, standin)
        stack.callback(asyncio._set_running_loop, None)
        yield


@cache
def _imports():
    real = {"time": time, "secrets": secrets, "random": random, "log": log}
    ours = [module for name, module in sys.modules.items() if name.startswith(("towline_broker", "towline_pilot"))]
    return [(module, name) for module in ours for name in real if vars(module).get(name) is real[name]]


class _Complaints(logging.Handler):
    """The broker logs what it survives. Only the failures that were injected may be among that."""

    def __init__(self, timeline):
        super().__init__(logging.ERROR)
        self._timeline = timeline

    def emit(self, record):
        error = record.exc_info and record.exc_info[1]
        if error and not isinstance(error, writer.StoreError):
            self._timeline.fail(f"the broker logged: {self.format(record)}")
