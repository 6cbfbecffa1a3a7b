"""The `concurrent.futures.Executor`."""

import os
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from itertools import count, islice
from typing import Any, ParamSpec, TypeVar

from towline._executor.calls import Call
from towline._executor.engine import Engine

P = ParamSpec("P")
T = TypeVar("T")

# Dask reads `_max_workers`, and keeps so many calls going. It is not the pool's size: sites grow with what waits.
_CALLS_FOR_DASK = 10_000


class PoolExecutor(Executor):
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._serials = count()
        self._max_workers = _CALLS_FOR_DASK
        weakref.finalize(self, engine.tracker.shut_down).atexit = False

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        engine = self._engine
        if os.getpid() != engine.pid:
            raise RuntimeError("an executor cannot be used in a fork of the process that made it")
        try:
            encoded = engine.encoder.encode(fn, args, kwargs)
        except Exception as error:  # as with a process pool, the future has it
            engine.tracker.check_open()
            failed: Future[T] = Future()
            failed.set_exception(error)
            return failed
        call = Call(engine.steering, encoded, next(self._serials))
        engine.tracker.add(call)
        return call

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[T]:
        """`chunksize` changes nothing, since calls are batched by their measured time."""
        if chunksize < 1:
            raise ValueError("chunksize must be >= 1.")
        if buffersize is not None and buffersize < 1:
            raise ValueError("buffersize must be None or > 0")
        self._engine.tracker.check_open()
        deadline = None if timeout is None else time.monotonic() + timeout
        futures = (self.submit(fn, *args) for args in zip(*iterables, strict=False))
        return self._results(deque(islice(futures, buffersize)), futures, deadline)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        engine = self._engine
        engine.tracker.shut_down()
        if cancel_futures:
            engine.steering.cancel(engine.tracker.undecided())
        if wait:
            engine.join()

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        """Ctrl-C, in the block or while it waits here, stops the calls."""
        try:
            if kind is not KeyboardInterrupt:
                self.shutdown()
        finally:
            self._engine.abort("the executor's block was interrupted")

    def _results(self, futures: deque[Future[T]], more: Iterator[Future[T]], deadline: float | None) -> Iterator[T]:
        try:
            while futures:
                futures[0].exception(None if deadline is None else deadline - time.monotonic())
                if not self._engine.tracker.is_shut_down:
                    futures.extend(islice(more, 1))
                yield futures.popleft().result()
        finally:
            if left := [future for future in futures if isinstance(future, Call) and not future.done()]:
                self._engine.steering.cancel(left)
