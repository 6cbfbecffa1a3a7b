"""What TOWLINE_HOME knows of one run: who is working on it, whether it is detached, and how it then ended."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from towline._home import locked, read_json, write_json
from towline_core.errors import TowlineError

# Others take a lock for an instant, to see whether it is free.
_PATIENCE_SECONDS = 2.0


class RunFiles:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._keeper_lock = path.with_suffix(".keeper")
        self._record = path.with_suffix(".json")

    @contextmanager
    def claimed(self, command: str, file: str) -> Iterator[None]:
        """For the one command that may start or change the run."""
        with locked(self.path, _PATIENCE_SECONDS) as is_only_one:
            if not is_only_one:
                fix = "`towline status` shows how it goes."
                raise TowlineError(f"another `towline {command}` is running {file} now", fix=fix)
            yield

    @contextmanager
    def kept(self) -> Iterator[None]:
        """For the keeper, as long as it lives."""
        with locked(self._keeper_lock, _PATIENCE_SECONDS) as is_only_one:
            if not is_only_one:
                raise TowlineError("this run has a background process already")
            yield

    def has_keeper(self, patience: float = 0.1) -> bool:
        """Waits for it to leave, for that many seconds."""
        with locked(self._keeper_lock, patience) as is_free:
            return not is_free

    def detachment(self, bundle: int) -> dict[str, Any] | None:
        """What was recorded, if that bundle is detached."""
        record = read_json(self._record)
        return record if record and record["bundle"] == bundle else None

    def record(self, bundle: int, **facts: Any) -> None:
        write_json(self._record, {"bundle": bundle, **facts})

    def forget(self) -> None:
        self._record.unlink(missing_ok=True)
