"""Pickle values and exceptions."""

import contextlib
import io
import pickle
import traceback
from types import CodeType
from typing import Any

import cloudpickle

# Plain pickle is several times faster, and treats these alike.
PLAIN = frozenset((type(None), bool, int, float, complex, str, bytes))


def _reduce_code(code: CodeType) -> tuple[Any, tuple[Any, ...]]:
    """Newer cloudpickles blank the file's name, without which a traceback says little."""
    make, fields = cloudpickle.Pickler.dispatch_table[CodeType](code)
    blank = "<dynamic-code>"
    return make, tuple(code.co_filename if type(each) is str and each == blank else each for each in fields)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    dispatch_table = cloudpickle.Pickler.dispatch_table.new_child({CodeType: _reduce_code})


def dumps(value: object) -> bytes:
    if type(value) in PLAIN:
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    buffer = io.BytesIO()
    _Pickler(buffer, pickle.HIGHEST_PROTOCOL).dump(value)
    return buffer.getvalue()


def dumps_error(error: BaseException) -> bytes:
    """Whole if it survives pickling, and in pieces too, for a client that cannot load all of it."""
    kind, message = type(error), _safely(str, error)
    whole = _dumps_or_none(error)
    try:
        copy = pickle.loads(whole or b"")
        whole = whole if type(copy) is kind and _safely(str, copy) == message else None
    except Exception:
        whole = None
    # Without our own frames, which come first.
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__package__") == __package__:
        frames = frames.tb_next
    pieces = {
        "whole": whole,
        "classes": [(each.__module__, each.__qualname__, _dumps_or_none(each)) for each in kind.__mro__[:-1]],
        "args": [(_dumps_or_none(each), _safely(repr, each)) for each in error.args],
        "state": {name: (_dumps_or_none(each), _safely(repr, each)) for name, each in vars(error).items()},
        "traceback": "".join(traceback.format_exception(kind, error, frames)),
    }
    return pickle.dumps(pieces, pickle.HIGHEST_PROTOCOL)


def _dumps_or_none(value: object) -> bytes | None:
    with contextlib.suppress(Exception):
        return dumps(value)
    return None


def _safely(show: Any, value: object) -> str:
    with contextlib.suppress(Exception):
        return str(show(value))
    return f"<{type(value).__name__}>"
