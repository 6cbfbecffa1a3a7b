from collections.abc import Mapping
from dataclasses import dataclass

from towline._status import Status


@dataclass(frozen=True, kw_only=True)
class DagStatus(Status):
    """`states` counts the tasks of every try, so a DAG may succeed although some failed."""

    nodes: Mapping[str, int]
    succeeded: bool | None  # None until it has ended

    @property
    def ok(self) -> bool:
        return bool(self.succeeded)

    @property
    def ended(self) -> bool:
        return self.succeeded is not None


def counts_shown(status: Status) -> tuple[str, Mapping[str, int]]:
    """What a user counts in this bundle, and how many of those are in each state."""
    return ("node", status.nodes) if isinstance(status, DagStatus) else ("task", status.states)
