"""The variables that a function reads, itself or through others. Once one is assigned to, its pickle is out of date."""

import contextlib
from collections.abc import Iterator
from types import CodeType, FunctionType, MethodType

Reach = list[tuple[FunctionType, tuple[str, ...]]]  # functions, each with the global names in its code


def reach_of(function: object) -> Reach:
    """The function, and those of the script that it can get to, which travel with it."""
    first = function.__func__ if isinstance(function, MethodType) else function
    found: dict[int, tuple[FunctionType, tuple[str, ...]]] = {}
    unread = [first] if isinstance(first, FunctionType) else list(_travelling(first))
    while unread:
        if id(each := unread.pop()) not in found:
            found[id(each)] = each, tuple(dict.fromkeys(_names(each.__code__)))
            unread += [other for value in bindings([found[id(each)]]) for other in _travelling(value)]
    return list(found.values())


def bindings(reach: Reach) -> list[object]:
    bound: list[object] = []
    for function, names in reach:
        bound += [function.__code__, function.__defaults__, *map(function.__globals__.get, names)]
        for cell in function.__closure__ or ():
            bound.append(None)
            with contextlib.suppress(ValueError):  # it is empty
                bound[-1] = cell.cell_contents
    return bound


def _travelling(value: object) -> Iterator[FunctionType]:
    """The value if it is a function that no node could import, or else the methods of such a class."""
    owner = value if isinstance(value, FunctionType | type) else type(value)
    if owner.__module__ == "__main__" or "<" in owner.__qualname__:
        members = [owner] if isinstance(owner, FunctionType) else vars(owner).values()
        yield from (member for member in members if isinstance(member, FunctionType))


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
