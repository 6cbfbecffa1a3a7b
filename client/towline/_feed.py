"""Follow a bundle's tasks as they end."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any

from towline._api import Api
from towline._deliver.payloads import read_payload
from towline_wire.sync import Payload

LONGEST_WAIT_SECONDS = 25.0


@dataclass(frozen=True, slots=True)
class Ending:
    """A task has become done, failed, cancelled or held. The measures are None unless an attempt ended with it."""

    cursor: int
    index: int
    state: str
    current: bool  # it has not been retried or released since
    reason: str | None
    attempt: int | None
    attempts: int  # how many the task has had by now
    host: str | None
    site: str | None
    exit_code: int | None
    signal: int | None
    runtime: float | None
    cpu_time: float | None
    peak_memory: int | None
    peak_disk: int | None
    outputs: dict[str, Any]  # the payloads `stdout`, `stderr` and `files`, where there are any


_FIELDS = [field.name for field in fields(Ending)]


class Feed:
    """For one thread. It rides out the broker's absence for `api.patience`."""

    def __init__(self, api: Api, bundle: int, cursor: int = 0) -> None:
        self.api = copy.copy(api)
        self.cursor = cursor
        self.more = True  # false once all has been read and the bundle is not active
        self._bundle = bundle

    def next(self, wait: float = LONGEST_WAIT_SECONDS) -> list[Ending]:
        """The next page, as soon as it has an entry. Empty after `wait` seconds, or if nothing more is to come."""
        wait = min(max(wait, 0.0), LONGEST_WAIT_SECONDS)
        found = self.api.get(f"bundles/{self._bundle}/endings", after=self.cursor, wait=wait)
        page = [Ending(*map(entry.get, _FIELDS)) for entry in found["endings"]]
        self.more = found["more"]
        self.cursor = page[-1].cursor if page else self.cursor
        return page

    def read(self, payload: Payload | None) -> bytes:
        blocks: list[bytes] = []
        read_payload(self.api, self._bundle, payload, blocks.extend)
        return b"".join(blocks)

    def acknowledge(self, endings: Iterable[Ending]) -> None:
        """For a reader that takes the outputs from the feed: they no longer count as unfetched."""
        if events := [ending.cursor for ending in endings]:
            self.api.call("POST", f"bundles/{self._bundle}/deliveries", {"events": events, "blobs": []})
