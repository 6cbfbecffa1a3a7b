"""A bundle that is published while empty, and grows for as long as it is open."""

import contextlib
import copy
import secrets
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, Self

from towline._api import Api
from towline._deliver.courier import Courier
from towline._deliver.event_log import log_submission
from towline._feed import Ending, Feed
from towline._submit.files import Files, Readings
from towline._submit.packing import PackedPart, refuse
from towline._submit.registries import Registries
from towline._submit.renumbering import self_numbered
from towline._submit.sharing import SitePaths
from towline._submit.submission import BYTES_PER_CALL, TASKS_PER_CALL, chunks_of, packed_parts, stamped
from towline._warnings import warn
from towline_core.description import ATTENDANCE_SECONDS, MOST_PROTECTED_IN_OPEN, BundleDescription
from towline_core.errors import InputError, TowlineError

_PIECES_PER_CALL = 200
_PATIENCE_SECONDS = 30.0


class GrowingBundle:
    """Get one from `open` or `reopen`. Leaving its block without `close` leaves it open, but unattended."""

    def __init__(self, api: Api, home: Path, number: int, sites: SitePaths, *, hold_failing: bool) -> None:
        self.number = number
        self.api = copy.copy(api)
        self.api.patience = max(api.patience, _PATIENCE_SECONDS)
        self._home, self._sites, self._hold_failing = home, cache(sites), hold_failing
        self._route = f"bundles/{number}"
        self._readings: Readings = {}
        self._registries = Registries()
        self._sent: set[str] = set()
        self._protected: set[str] = set()
        self._courier: Courier | None = None
        self._appending = threading.Lock()
        self._leaving = threading.Event()
        self._attendant = threading.Thread(target=self._attend, args=(copy.copy(api),), daemon=True)
        self._attendant.start()

    @classmethod
    def open(
        cls,
        api: Api,
        home: Path,
        *,
        name: str | None = None,
        run_key: str | None = None,
        notes: Mapping[str, Any] | None = None,
        sites: SitePaths = dict,
        hold_failing: bool = False,
    ) -> Self:
        """With `hold_failing`, the rest is held if the first tasks all fail alike, as in any other bundle."""
        draft = f"drafts/{secrets.token_hex(16)}"
        api.call("PUT", draft, {"name": name, "run_key": run_key})
        number = api.call("POST", f"{draft}/opening", {"notes": {"protected": [], **(notes or {})}})
        return cls(api, home, number, sites, hold_failing=hold_failing)

    @classmethod
    def reopen(cls, api: Api, home: Path, number: int, *, sites: SitePaths = dict, hold_failing: bool = False) -> Self:
        api.call("PUT", f"bundles/{number}/intake", "open")
        return cls(api, home, number, sites, hold_failing=hold_failing)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if not self._leaving.is_set():
            self.api.patience = 0.0
            with contextlib.suppress(TowlineError):  # the broker will notice by itself
                self._leave("unattended")

    def close(self) -> None:
        """No more tasks will come. Those that there are go on."""
        self._leave("closed")

    def append(
        self,
        descriptions: Sequence[BundleDescription],
        labels: Sequence[str] | None = None,
        *,
        late_values: bool = False,
    ) -> list[range]:
        """Gives the indexes of each one's tasks. A label that the bundle has already adds nothing."""
        outcomes = self._append(descriptions, labels, late_values, refuses_all=True)
        return [outcome for outcome in outcomes if isinstance(outcome, range)]

    def append_each(
        self, descriptions: Sequence[BundleDescription], labels: Sequence[str], *, late_values: bool = False
    ) -> list[range | InputError]:
        """As `append`, but one that is at fault, for a missing input say, gives its error and stops no other."""
        return self._append(descriptions, labels, late_values, refuses_all=False)

    def additions(self) -> dict[str, range]:
        """All that has been appended, by any process."""
        found: dict[str, range] = {}
        first = 0
        while page := self.api.get(f"{self._route}/additions", first=first):
            found |= {label: range(start, start + size) for label, start, size in page}
            first = page[-1][1] + 1
        return found

    def feed(self, cursor: int = 0) -> Feed:
        return Feed(self.api, self.number, cursor)

    def bring_home(self, endings: Sequence[Ending]) -> None:
        """Deliver the outputs and log lines of these and all earlier endings. Raises if some cannot be written."""
        if endings:
            courier = self._courier = self._courier or Courier(self.api, self._home, self.number)
            courier.bring_through(endings[-1].cursor)
            courier.raise_trouble()

    def _append(
        self, descriptions: Sequence[BundleDescription], labels: Sequence[str] | None, late: bool, *, refuses_all: bool
    ) -> list[range | InputError]:
        labels = [secrets.token_hex(8) for _ in descriptions] if labels is None else labels
        described = dict(zip(labels, descriptions, strict=True))
        packed: dict[str, list[PackedPart]] = {}
        outcomes: dict[str, range | InputError] = {}
        with self._appending, contextlib.closing(Files(self._readings)) as files:
            for label, description in described.items():
                try:
                    packed[label] = self._pack(description, files, late)
                except InputError as error:
                    if refuses_all:
                        raise
                    outcomes[label] = error
            sources = [str(path) for label in packed for path in described[label].sources]
            for label, first, is_new in self._send(packed, files, [*sources, *sorted(files.scripts)]):
                outcomes[label] = range(first, first + described[label].count)
                if is_new:
                    self._log(described[label], first)
        return [outcomes[label] for label in labels]

    def _pack(self, description: BundleDescription, files: Files, late_values: bool) -> list[PackedPart]:
        if description.refusals:
            raise description.refusals[0]
        if not description.count:
            raise InputError("there are no tasks to submit")
        parts = list(map(self_numbered, description.parts))
        if not self._hold_failing:
            parts = [replace(part, template={**part.template, "hold_after_failures": 0}) for part in parts]
        packed = packed_parts(replace(description, parts=parts), files, self._sites, late_values, refuse)
        protected = [*map(str, description.sources), *files.scripts] if _writes_at_home(packed) else []
        return [stamped(part, self._registries, files, time.time_ns(), protected) for part in packed]

    def _send(
        self, packed: dict[str, list[PackedPart]], files: Files, protected: list[str]
    ) -> Iterator[tuple[str, int, bool]]:
        """Gives each label with its first task, and whether it was new."""
        unprotected = [path for path in dict.fromkeys(protected) if path not in self._protected]
        unprotected = unprotected[: MOST_PROTECTED_IN_OPEN - len(self._protected)]
        *earlier, last = files.offers(self._sent)
        for offer in earlier:
            self._post({**offer, "pieces": []}, files)
        extras = {**last, "protected": unprotected}
        for pieces in _calls(packed):
            for piece, (first, is_new) in zip(pieces, self._post({**extras, "pieces": pieces}, files), strict=True):
                if not piece["offset"]:
                    yield piece["label"], first, is_new
            extras = {}
        if unprotected:
            self._protected.update(unprotected)
            self._courier = None

    def _post(self, request: dict[str, Any], files: Files) -> Any:
        while (reply := self.api.call("POST", f"{self._route}/additions", request))["lacking"]:
            files.send(self.api, reply["lacking"])
        self._sent.update(request.get("contents", ()))
        return reply["pieces"]

    def _log(self, description: BundleDescription, first: int) -> None:
        try:
            log_submission(description, self.number, first)
        except OSError as error:
            warn(f"cannot write the event log {error.filename}: {error.strerror}")

    def _attend(self, api: Api) -> None:
        api.patience = 0.0
        while not self._leaving.wait(ATTENDANCE_SECONDS / 6):
            with contextlib.suppress(TowlineError):  # whoever appends or follows meets the same trouble, and says so
                api.call("PUT", f"{self._route}/intake", "open")

    def _leave(self, intake: str) -> None:
        self._leaving.set()
        self._attendant.join(_PATIENCE_SECONDS)
        self.api.call("PUT", f"{self._route}/intake", intake)


def _writes_at_home(parts: Iterable[PackedPart]) -> bool:
    return any(part.template["command"].get("destination", {}).get("shared") for part in parts)


def _calls(packed: dict[str, list[PackedPart]]) -> Iterator[list[dict[str, Any]]]:
    call: list[dict[str, Any]] = []
    tasks = weight = 0
    for label, parts in packed.items():
        for part in parts:
            for chunk, size in chunks_of([part]):
                is_full = len(call) >= _PIECES_PER_CALL or tasks + chunk["size"] > TASKS_PER_CALL
                if call and (is_full or weight + size > BYTES_PER_CALL):
                    yield call
                    call, tasks, weight = [], 0, 0
                where = {"label": label, "offset": chunk["first"], "size": chunk["size"]}
                call.append({**where, "rows": chunk["rows"], "template": part.template})
                tasks, weight = tasks + chunk["size"], weight + size
    if call:
        yield call
