"""What the store's thread needs of a database."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path

import sqlalchemy as sa

from towline_broker.store.room import BoundlessRoom, StoreError


class StoreDownError(StoreError):
    """The database cannot be reached. A job that was under way may or may not have happened."""

    details = ""  # only for the log, since they may name the server


class Database(ABC):
    """One connection, which one thread uses. Only one batch is under way at a time, whoever else is connected."""

    is_shared: bool  # other processes may change it between our batches
    room: BoundlessRoom
    path: Path | None = None

    @abstractmethod
    def begin(self) -> sa.Connection:
        """Start a batch. After a `StoreDownError` nothing has happened, and it may be tried again."""

    @abstractmethod
    def commit(self) -> None:
        """Returns once the batch is on disk."""

    @abstractmethod
    def abandon(self, error: Exception) -> StoreError:
        """Undo a batch that has failed, and say what its jobs are to be told."""

    @abstractmethod
    def begin_job(self) -> None: ...

    @abstractmethod
    def undo_job(self, error: Exception) -> Exception:
        """Gives what its caller is to be told."""

    @abstractmethod
    def fails_batch(self, error: Exception) -> bool:
        """Whether a job's error is the database's own trouble."""

    @abstractmethod
    def now(self) -> float:
        """The time of day, during a batch."""

    @abstractmethod
    def close(self) -> None: ...

    def tend(self) -> bool:
        """Between batches. Says whether a disk that was full has room again."""
        return False

    def copy(self, path: Path, between_steps: Callable[[], None]) -> None:
        raise StoreError("only a store in SQLite is copied by its broker", fix="Use `towline backup`.")


def cause_of(error: BaseException) -> BaseException:
    """The driver's own error, without the statement and its values."""
    return error.orig if isinstance(error, sa.exc.StatementError) and error.orig else error
