"""The worker's loop. `towline_wire.calls` gives its exchange with the pilot."""

import faulthandler
import json
import os
import pickle
import time
from collections.abc import Callable
from functools import lru_cache
from typing import Any, BinaryIO

from .frames import END, HEADER, RAISED, RETURNED, SEVERAL
from .pickling import dumps, dumps_error

# A pickle, or the name of the input that holds it.
Parcel = bytes | str
# The function; its positional and keyword arguments; and those that travel apart, by position or keyword.
Call = tuple[Parcel, Parcel, dict[int | str, str] | None]

_FUNCTIONS_KEPT = 64


def serve(prefix: str, slice_seconds: float) -> None:
    """`prefix` starts the paths of all the exchange's files."""
    faulthandler.enable()
    worker, counted = _Worker(prefix, slice_seconds), 0.0
    with open(prefix + "wake", "rb") as wake, open(prefix + "done", "wb", buffering=0) as done:
        for line in wake:
            os.environ.update(json.loads(line))
            worker.take_order()
            spent = time.process_time() + sum(os.times()[2:4])
            done.write(b"%.4f\n" % (spent - counted))
            counted = spent


class _Worker:
    def __init__(self, prefix: str, slice_seconds: float) -> None:
        self._prefix = prefix
        self._slice_seconds = slice_seconds
        self._pid = os.getpid()
        self._function: Callable[[Parcel], Any] = lru_cache(_FUNCTIONS_KEPT)(self._load)

    def take_order(self) -> None:
        os.chdir(os.path.dirname(self._prefix))
        calls: list[Call] = self._load("order")
        deadline = time.monotonic() + self._slice_seconds
        with open(self._prefix + "results", "wb") as results:
            if len(calls) > 1:
                _write(results, SEVERAL, 0.0, b"")
            for call in calls:
                _write(results, *self._run(*call))
                if time.monotonic() > deadline:
                    break
            _write(results, END, 0.0, b"")

    def _run(self, parcel: Parcel, arguments: Parcel, apart: dict[int | str, str] | None) -> tuple[int, float, bytes]:
        began = None
        try:
            function = self._function(parcel)
            began = time.perf_counter()
            args, kwargs = self._load(arguments)
            # Loaded anew for each call, so that none sees what another did to them.
            for place, name in apart.items() if apart else ():
                (kwargs if isinstance(place, str) else args)[place] = self._load(name)
            kind, data = RETURNED, _dumps_result(function(*args, **kwargs))
        except BaseException as error:
            kind, data = RAISED, dumps_error(error)
        if os.getpid() != self._pid:  # the call has forked
            os._exit(0)
        return kind, 0.0 if began is None else time.perf_counter() - began, data

    def _load(self, parcel: Parcel) -> Any:
        if isinstance(parcel, bytes):
            return pickle.loads(parcel)
        with open(self._prefix + parcel, "rb") as file:
            return pickle.load(file)


def _dumps_result(value: object) -> bytes:
    try:
        return dumps(value)
    except Exception as error:
        error.add_note(f"The call returned, but its {type(value).__name__} cannot be pickled.")
        raise


def _write(results: BinaryIO, kind: int, seconds: float, data: bytes) -> None:
    results.write(HEADER.pack(kind, seconds, len(data)))
    results.write(data)
    results.flush()
