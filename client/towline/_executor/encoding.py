"""Pickle a function once for many calls, and each call's arguments as they are at that moment."""

import functools
import pickle
import time
from collections.abc import Callable, Hashable
from operator import call, is_
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple, cast

from towline._executor.blobs import Blob, Blobs
from towline._executor.variables import Reach, bindings, reach_of
from towline._executor.worker.pickling import PLAIN, dumps
from towline._executor.worker.serving import Call, Parcel

# Smaller pickles ride in the task's row, where they cost less than a file would.
_LARGE_FUNCTION_BYTES, _LARGE_ARGUMENT_BYTES = 2 << 10, 16 << 10
_FUNCTIONS_KEPT, _ARGUMENTS_KEPT = 256, 8
# A function's pickle serves for at least so long, and so many times as long as it took to make.
_FRESH_SECONDS, _FRESH_FACTOR = 1.0, 20


class Encoded(NamedTuple):
    kind: Hashable  # calls of one kind are expected to take about as long as each other
    call: Call
    blobs: tuple[Blob, ...]


class _Function(NamedTuple):
    function: object  # so that its id is not used again
    reach: Reach
    bindings: list[object]
    stale_at: float
    kind: Hashable
    parcel: Parcel
    blobs: tuple[Blob, ...]


class _Argument(NamedTuple):
    value: object
    data: bytes | None  # None if the value cannot change
    blob: Blob


class Encoder:
    """Threads share it without a lock: at worst, two of them pickle the same thing."""

    def __init__(self, blobs: Blobs, on_names: Callable[[tuple[str, ...]], None]) -> None:
        """`on_names` learns the names that each function reads, some of which may be of modules."""
        self._blobs = blobs
        self._on_names = on_names
        self._functions: dict[Hashable, _Function] = {}
        self._arguments: dict[int, _Argument] = {}

    def forget(self) -> None:
        self._functions, self._arguments = {}, {}

    def encode(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Encoded:
        while type(function) is functools.partial:
            args, kwargs = (*function.args, *args), {**function.keywords, **kwargs}
            function = function.func
        if type(function) is FunctionType or not _has_state(function):
            known = self._function(function)
        else:
            # An object is an argument: each call gets its own copy, as it is now.
            self._on_names(tuple(name for _, names in reach_of(function) for name in names))
            known, args = self._function(call)._replace(kind=_kind_of(function)), (function, *args)
        values = (*args, *kwargs.values()) if kwargs else args
        if not self._arguments or self._arguments.keys().isdisjoint(map(id, values)):
            whole = (pickle.dumps if PLAIN.issuperset(map(type, values)) else dumps)((args, kwargs))
            if len(whole) < _LARGE_ARGUMENT_BYTES:
                return Encoded(known.kind, (known.parcel, whole, None), known.blobs)
            del whole
        places: dict[int | str, Any] = {**dict(enumerate(args)), **kwargs}  # type: ignore[dict-item]
        apart = {place: blob for place, value in places.items() if (blob := self._if_large(value))}
        near = [None if place in apart else value for place, value in enumerate(args)]
        rest = dumps((near, {name: None if name in apart else value for name, value in kwargs.items()}))
        parcel, own = self._parcel(rest, _LARGE_ARGUMENT_BYTES)
        names = {place: blob.digest for place, blob in apart.items()}
        return Encoded(known.kind, (known.parcel, parcel, names), (*known.blobs, *own, *apart.values()))

    def _function(self, function: Callable[..., Any]) -> _Function:
        # A bound method is a new object each time that it is looked up.
        key = (id(function.__self__), id(function.__func__)) if type(function) is MethodType else id(function)
        known, now = self._functions.get(key), time.monotonic()
        if known and now < known.stale_at and all(map(is_, bindings(known.reach), known.bindings)):
            return known
        reach = reach_of(function)
        self._on_names(tuple(name for _, names in reach for name in names))
        parcel, blobs = self._parcel(dumps(function), _LARGE_FUNCTION_BYTES)
        made_at = time.monotonic()
        stale_at = made_at + max(_FRESH_SECONDS, _FRESH_FACTOR * (made_at - now))
        if len(self._functions) >= _FUNCTIONS_KEPT:
            self._functions = {}
        known = _Function(function, reach, bindings(reach), stale_at, _kind_of(function), parcel, blobs)
        self._functions[key] = known
        return known

    def _if_large(self, value: object) -> Blob | None:
        """Comparing a pickle with the last one is much faster than hashing it."""
        known = self._arguments.get(id(value))
        if known and known.data is None:
            return known.blob
        data = dumps(value)
        if len(data) < _LARGE_ARGUMENT_BYTES:
            return None
        if known and known.data == data:
            return known.blob
        known = _Argument(value, None if type(value) in PLAIN else data, self._blobs.add(data))
        self._arguments = {**dict(list(self._arguments.items())[1 - _ARGUMENTS_KEPT :]), id(value): known}
        return known.blob

    def _parcel(self, data: bytes, large: int) -> tuple[Parcel, tuple[Blob, ...]]:
        if len(data) < large:
            return data, ()
        blob = self._blobs.add(data)
        return blob.digest, (blob,)


def _kind_of(function: object) -> Hashable:
    inner = function.__func__ if isinstance(function, MethodType) else function
    code = getattr(inner, "__code__", None)
    return cast(
        Hashable, code if isinstance(code, CodeType) else (type(inner), str(getattr(inner, "__qualname__", "")))
    )


def _has_state(function: object) -> bool:
    """Whether it is an object, or a method of one."""
    if isinstance(function, MethodType | BuiltinFunctionType):
        return not isinstance(function.__self__, type | ModuleType | None)
    return not isinstance(function, FunctionType | type)
