"""The errors that users see. Each gives its cause, and the place and the fix where they are known."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches


@dataclass(frozen=True)
class Position:
    """A place in a user's file. Lines and columns count from 1."""

    file: str
    line: int | None = None
    column: int | None = None

    def __str__(self) -> str:
        return ":".join(str(field) for field in (self.file, self.line, self.column) if field is not None)


class TowlineError(Exception):
    """An operation failed."""

    def __init__(self, cause: str, *, fix: str | None = None, place: Position | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.fix = fix
        self.place = place

    def __str__(self) -> str:
        message = f"{self.place}: {self.cause}" if self.place else self.cause
        return f"{message}\n{self.fix}" if self.fix else message


class InputError(TowlineError):
    """A file, an argument or a value from the user is wrong. Nothing was changed."""


class NotFoundError(InputError):
    """No such bundle, task, site or user, or it belongs to someone else."""


class AccessError(TowlineError):
    """The token is missing or unknown, or its role does not allow this."""


class UnreachableError(TowlineError):
    """The broker did not answer."""


class WorkerError(TowlineError):
    """An executor's call has no outcome, because its worker died or could not start."""


def did_you_mean(word: str, known: Iterable[str]) -> str | None:
    """A fix that names the known word nearest to a likely typo."""
    by_lowercase = {name.lower(): name for name in known}
    nearest = get_close_matches(word.lower(), by_lowercase, n=1, cutoff=0.8)
    return f"Did you mean {by_lowercase[nearest[0]]}?" if nearest else None
