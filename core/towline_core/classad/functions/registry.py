"""The table of built-in functions, and the argument checks that they share."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from inspect import CO_VARARGS
from typing import TypeAlias, TypeVar

from towline_core.classad.scope import Run
from towline_core.classad.values import ERROR, UNDEFINED, Special, Value

Body = TypeVar("Body", bound=Callable[..., Value])
Check: TypeAlias = Callable[[list[Value]], Special | None]

_CALL_STEPS = 4


@dataclass(frozen=True, slots=True)
class Function:
    name: str
    body: Callable[..., Value]
    arity: range
    checks: tuple[Check, ...]
    takes_run: bool

    def call(self, run: Run, arguments: list[Value]) -> Value:
        run.spend(_CALL_STEPS)
        for check in self.checks:
            if (refusal := check(arguments)) is not None:
                return refusal
        result = self.body(run, *arguments) if self.takes_run else self.body(*arguments)
        if isinstance(result, str):
            run.spend_on_text(len(result))
        return result


FUNCTIONS: dict[str, Function] = {}


def builtin(name: str, *checks: Check) -> Callable[[Body], Body]:
    """Register a function, whose signature gives its arity. A first parameter named `run` receives the evaluation.

    The checks run in order, and the first to refuse the arguments gives the result. HTCondor's functions differ in
    whether UNDEFINED or a wrong type counts first, so each lists its own.
    """

    def register(body: Body) -> Body:
        code = body.__code__
        takes_run = code.co_varnames[:1] == ("run",)
        named = code.co_argcount - takes_run
        most = sys.maxsize if code.co_flags & CO_VARARGS else named + 1
        arity = range(named - len(body.__defaults__ or ()), most)
        FUNCTIONS[name.lower()] = Function(name, body, arity, checks, takes_run)
        return body

    return register


def pass_error(arguments: list[Value]) -> Special | None:
    return ERROR if ERROR in arguments else None


def pass_undefined(arguments: list[Value]) -> Special | None:
    return UNDEFINED if UNDEFINED in arguments else None


def strings(arguments: list[Value]) -> Special | None:
    return None if all(isinstance(argument, str) for argument in arguments) else ERROR


def typed(*kinds: type) -> Check:
    """Arguments of exactly these types, so that a boolean is no integer. `object` stands for any."""

    def check(arguments: list[Value]) -> Special | None:
        fits = all(kind in (object, type(argument)) for kind, argument in zip(kinds, arguments, strict=False))
        return None if fits else ERROR

    return check
