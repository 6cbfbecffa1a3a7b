from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any

from towline._api import Api


@dataclass(frozen=True, kw_only=True)
class Status:
    """A bundle at one moment. `states` counts its tasks, and leaves out the states that none is in."""

    bundle: int
    count: int
    states: Mapping[str, int]
    active: bool  # some task is queued or running, or is held until its `periodic_release` comes true
    open: bool  # more tasks may be appended, as a DAG and an executor do
    paused: bool  # its `run` was interrupted, so its queued tasks stay as they are
    name: str | None
    owner: str
    submitted: float
    unfetched: bool  # outputs wait in the broker
    finish: float | None = None  # when it is likely to, in Unix seconds, if that can be told. `wait` does not ask.
    finish_by: float | None = None  # the deadline of its unfinished tasks; likewise
    at_risk: bool = False  # that deadline has passed, or is likely to be missed

    @property
    def ok(self) -> bool:
        """Every task is done."""
        return not self.open and self.states.keys() <= {"done"}

    @property
    def ended(self) -> bool:
        """Every task is done, failed or cancelled."""
        return not self.open and self.states.keys() <= {"done", "failed", "cancelled"}


def status_from(document: dict[str, Any]) -> Status:
    return Status(**{field.name: document[field.name] for field in fields(Status) if field.name in document})


def all_bundles(api: Api, finish: int = 0) -> Iterator[Status]:
    """Newest first. So many of the active ones on each page get a finishing time."""
    before = None
    while page := api.get("bundles", before=before, finish=finish):
        yield from map(status_from, page)
        before = page[-1]["bundle"]
