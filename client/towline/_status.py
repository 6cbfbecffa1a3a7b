from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from towline_core.lifecycle import ACTIVE_LABELS


@dataclass(frozen=True, kw_only=True)
class Status:
    """A bundle at one moment. `states` counts its tasks, and leaves out the states that none is in."""

    bundle: int
    count: int
    states: Mapping[str, int]
    name: str | None
    owner: str
    submitted: float
    unfetched: bool  # outputs wait in the broker

    @property
    def ok(self) -> bool:
        """Every task is done."""
        return self.states.keys() == {"done"}

    @property
    def active(self) -> bool:
        """Some task is waiting, queued or running."""
        return bool(self.states.keys() & ACTIVE_LABELS)

    @property
    def ended(self) -> bool:
        """No task is active or held."""
        return not self.active and "held" not in self.states


def status_from(document: dict[str, Any]) -> Status:
    return Status(**{field.name: document[field.name] for field in fields(Status)})
