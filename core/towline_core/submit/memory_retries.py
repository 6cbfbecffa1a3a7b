"""The larger requests that a task tries after it has outgrown its memory."""

import math
from typing import Any

from towline_core import classad
from towline_core.errors import InputError
from towline_core.submit import syntaxes
from towline_core.submit.factoring import factor
from towline_core.submit.lines import excerpt
from towline_core.submit.settings import Settings
from towline_wire.units import MB

_KEYS = ("request_memory", "retry_request_memory", "retry_request_memory_max", "retry_request_memory_increase")
_MOST_STEPS = 100


def retry_memory(settings: Settings) -> tuple[str, Any]:
    """The key that sets them, and the sizes in bytes, with holes where they vary. None if there are none."""
    texts = [settings.trimmed(key) for key in _KEYS]
    key = next((key for key, text in zip(_KEYS[1:], texts[1:], strict=True) if text), _KEYS[0])
    if not any(texts[1:]) and "," not in texts[0] and "," not in settings.columns.characters(texts[0]):
        return key, None
    try:
        return key, factor(settings.columns.each(_ladder, *texts), settings.columns) or None
    except InputError as error:
        raise InputError(f"{key}: {error.cause}", fix=error.fix, place=settings.place(key)) from None


def _ladder(request: str, listed: str, ceiling: str, increase: str) -> list[int]:
    """As under HTCondor, a list in the request beats `listed`, which beats the other two."""
    if syntaxes.SIZE_LIST.match(request):
        listed = request.partition(",")[2].strip()
    first = syntaxes.MEMORY.read(request)
    if not (listed or ceiling or increase):
        return []
    if not isinstance(first, int) or not first:
        raise InputError("a retry needs a plain size to grow from", fix="Set request_memory, as in 2GB.")
    sizes = [first]
    if listed or not increase:
        for entry in _entries(listed or ceiling):
            sizes.append(_larger(_size(entry, sizes[-1]), sizes[-1]))
    elif not ceiling:
        sizes.append(_increased(first, increase))
    else:
        top = _size(ceiling, first)
        while sizes[-1] < top:
            sizes.append(top if len(sizes) == _MOST_STEPS else min(_increased(sizes[-1], increase), top))
    return sizes[1:]


def _entries(text: str) -> list[str]:
    """Only the last may be an expression, which has commas of its own."""
    head, _, rest = text.partition(",")
    return [head.strip(), *_entries(rest)] if rest.strip() and "(" not in head else [text.strip(" ,")]


def _increased(size: int, increase: str) -> int:
    step = syntaxes.MEMORY.read(increase)
    return _larger(size + step if isinstance(step, int) else _size(increase, size), size)


def _size(text: str, previous: int) -> int:
    """A task is stopped on reaching its request, so in an expression that stands for its usage too."""
    size = syntaxes.MEMORY.read(text)
    if isinstance(size, int):
        return size
    usage = classad.Ad({"RequestMemory": previous // MB, "MemoryUsage": previous // MB})
    value = classad.parse(size or "undefined").evaluate(usage)
    if not isinstance(value, int | float) or not 0 < value < 2**62 / MB:
        raise InputError(f"{excerpt(text)} is not a size", fix="Write it like 8GB, or RequestMemory * 2.")
    return math.ceil(value) * MB


def _larger(size: int, previous: int) -> int:
    if size <= previous:
        raise InputError(
            f"{size // MB} MB is no more than the {previous // MB} MB before it", fix="Let the sizes grow."
        )
    return size
