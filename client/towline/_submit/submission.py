"""Send a bundle to the broker: as a draft that nobody sees, until all of it is there."""

import contextlib
import hashlib
import json
import secrets
import time
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, Self

from towline._api import Api
from towline._submit.files import CheckedFiles, Files
from towline._submit.overwrites import overwrite_warnings
from towline._submit.packing import OnProblem, PackedPart, pack_part, refuse
from towline._submit.registries import Registries
from towline._submit.sharing import Sharing, SitePaths
from towline._submit.staging import Stager
from towline_core.description import BundleDescription
from towline_core.errors import InputError, TowlineError
from towline_core.wording import counted
from towline_wire.layout import is_within
from towline_wire.template import varies

# Each call is one job in the broker's store, and no sync is served meanwhile.
TASKS_PER_CALL = 10_000
_ROWS_PER_CHUNK = 2000
BYTES_PER_CALL = 8 << 20
_CHUNKS_PER_CALL = 100
_PATIENCE_SECONDS = 30.0
_REMARK_TOPICS = ("container runtime", "plugin", "GPU")
_MOST_PROTECTED = 10_000

Describe = Callable[[int], BundleDescription]  # given the number that the bundle will have


class Submission:
    """Checks the files at once. Leaving the block before `publish` leaves nothing behind in the broker."""

    def __init__(self, describe: Describe, *, late_values: bool, number: int = 1, sites: SitePaths = dict) -> None:
        self.key = secrets.token_hex(16)
        self.number = number
        self._describe = describe
        self._late_values = late_values
        self._sites = cache(sites)
        self._route = f"drafts/{self.key}"
        self._files = Files()
        self._registries = Registries()
        self._api: Api | None = None  # while a draft is open
        self._revises: int | None = None
        self._misfits: list[dict[str, Any]] | None = None  # once the broker has been asked
        self._is_published = False
        try:
            self._pack()
        except BaseException:
            self._files.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._files.close()
        if self._api:
            self._api.patience = 0.0
            with contextlib.suppress(TowlineError):  # the broker sweeps up what we cannot
                self._api.call("DELETE", self._route)

    def send(self, api: Api) -> None:
        """As `open` and `send_tasks`. A small one takes one request, which publishes it too unless it has a misfit."""
        description = self.description
        if description.lateness:
            raise description.lateness
        needs_steps = description.parents or description.reads_number or description.warnings
        is_plain = not needs_steps and description.count <= TASKS_PER_CALL
        contents = self._files.contents() if is_plain and not any(p.registry_images for p in self._parts) else None
        calls = list(self._calls()) if contents is not None else []
        if len(calls) != 1:
            self.open(api)
            self.send_tasks()
            return
        self._sites()  # a broker that is absent from the start is not waited for
        self._hold(api)
        name = description.name and description.name.encode(errors="backslashreplace").decode()
        whole = {"name": name, "chunks": calls[0], "contents": contents, "notes": {"protected": self._protected()}}
        answer = api.call("POST", f"{self._route}/whole", whole)
        self.number, self._misfits = answer["bundle"], answer["misfits"]
        if not self._misfits:
            self._note_published()

    def open(self, api: Api, *, run_key: str | None = None, revises: bool = False) -> None:
        """Take a number. A draft that `revises` the bundle `self.number` is described with that one instead."""
        if self.description.lateness and not revises:
            raise self.description.lateness
        draft = {"name": self.description.name, "run_key": run_key}
        number = api.call("PUT", self._route, draft)
        self._hold(api)
        self._revises = self.number if revises else None
        if self.description.parents:
            api.call("PUT", f"{self._route}/parents", [parent._asdict() for parent in self.description.parents])
        if not revises and number != self.number:
            self.number = number
            if self.description.reads_number:
                self._files.close()
                self._files = Files()
                self._pack()

    def send_tasks(self) -> None:
        assert self._api
        for call in self._calls():
            self._api.call("POST", f"{self._route}/tasks", call)

    def misfit(self, remarks: Iterable[str] = ()) -> InputError | None:
        """What to tell the user, if nothing that is connected or registered could run some of the tasks.

        `remarks` are the local pilot's, which may say why it lacks what they need.
        """
        if self._misfits is None:
            assert self._api
            self._misfits = self._api.get(f"{self._route}/misfits")
        if not self._misfits:
            return None
        reason, parts = self._misfits[0], self.description.parts
        origins = parts[bisect_right(parts, reason["task"], key=lambda part: part.first) - 1].origins
        topics = [topic for topic in _REMARK_TOPICS if topic in reason["message"]]
        details = [*reason["details"], *(line for line in remarks if any(topic in line for topic in topics))]
        cause = "\n  ".join([f"nothing can run {counted(reason['count'], 'task')}: {reason['message']}", *details])
        return InputError(cause, fix=reason["fix"], place=origins.get(reason["key"]) or origins.get("queue"))

    def publish(self, notes: dict[str, Any] | None = None) -> None:
        if self._is_published:
            return
        assert self._api
        self._files.upload(self._api, self._route)
        publication = {"size": self.description.count, "revises": self._revises}
        self._api.call(
            "POST",
            f"{self._route}/publication",
            {**publication, "notes": {"protected": self._protected(), **(notes or {})}},
        )
        self._note_published()

    def fingerprints(self) -> dict[str, str]:
        """Of the files that describe the tasks, of the tasks, and of the tasks with their inputs' contents."""
        # The environment differs from shell to shell, and that is no reason to call a run changed.
        tasks = [({**part.template, "inherited_env": None}, part.count, part.rows) for part in self.description.parts]
        inputs = [({**part.template["command"], "inherited_env": None}, part.rows) for part in self._parts]
        return {
            "sources": sources_fingerprint(self.description),
            "tasks": json_digest(tasks),
            "inputs": json_digest(inputs),
        }

    def _hold(self, api: Api) -> None:
        self._api, self._usual_patience = api, api.patience
        api.patience = max(api.patience, _PATIENCE_SECONDS)

    def _note_published(self) -> None:
        assert self._api
        self._api.patience, self._api, self._is_published = self._usual_patience, None, True

    def _calls(self) -> Iterator[list[dict[str, Any]]]:
        call: list[dict[str, Any]] = []
        weight = 0
        protected = self._protected()
        parts = (stamped(part, self._registries, self._files, self._since, protected) for part in self._parts)
        for chunk, size in chunks_of(parts):
            tasks = sum(each["size"] for each in call) + chunk["size"]
            if call and (len(call) >= _CHUNKS_PER_CALL or tasks > TASKS_PER_CALL or weight + size > BYTES_PER_CALL):
                yield call
                call, weight = [], 0
            call.append(chunk)
            weight += size
        yield call

    def _pack(self) -> None:
        self.description = self._describe(self.number)
        if self.description.refusals:
            raise self.description.refusals[0]
        self._parts = packed_parts(self.description, self._files, self._sites, self._late_values, refuse)
        self._since = time.time_ns()

    def _protected(self) -> list[str]:
        return [*map(str, self.description.sources), *sorted(self._files.scripts)][:_MOST_PROTECTED]


def stamped(part: PackedPart, registries: Registries, files: Files, since: int, protected: list[str]) -> PackedPart:
    """With what holds for this moment, and so is in no fingerprint."""
    command = dict(part.template["command"])
    if part.registry_images:
        command["registered"] = {url: registries.look_up(url, files) for url in part.registry_images}
    if shared := command.get("destination", {}).get("shared"):
        within = [path for path in protected if is_within(path, shared)]
        command["destination"] = {**command["destination"], "since": since, "protected": within}
    return replace(part, template={**part.template, "command": command})


def packed_parts(
    description: BundleDescription, files: Files, sites: SitePaths, late_values: bool, on_problem: OnProblem
) -> list[PackedPart]:
    packed = []
    for part in description.parts:
        named = part.template.get("sites")
        sharing = Sharing(sites, part.fill(named) if varies(named) else [named])
        stager = Stager(description.folder, files, sharing, waits=bool(description.parents))
        packed.append(pack_part(part, stager, late_values=late_values, on_problem=on_problem))
    if any("destination" in part.template["command"] for part in packed):  # or no output bypasses the broker
        description.warnings += overwrite_warnings(description.parts)
    return packed


def sources_fingerprint(description: BundleDescription) -> str:
    sources = [_file_digest(path) for path in description.sources if path.is_file()]
    return json_digest([str(description.folder), sources])


def find_problems(description: BundleDescription) -> list[InputError]:
    """All that would stop a submission, for a dry run to warn of."""
    problems: dict[str, InputError] = {}

    def note(error: InputError) -> None:
        problems.setdefault(error.cause, error)

    packed_parts(description, CheckedFiles(), dict, False, note)
    return [*description.refusals, *filter(None, [description.lateness]), *problems.values()]


def chunks_of(parts: Iterable[PackedPart]) -> Iterator[tuple[dict[str, Any], int]]:
    """Each with its size in bytes, since the broker limits that of a request."""
    for part in parts:
        offset, step = 0, _ROWS_PER_CHUNK if part.rows else TASKS_PER_CALL
        while offset < part.count:
            chunk = {
                "first": part.first + offset,
                "size": min(step, part.count - offset),
                "rows": part.rows[offset : offset + step] if part.rows else None,
                "template": None if offset else part.template,
            }
            size = len(json.dumps(chunk))
            if size > BYTES_PER_CALL and part.rows and step > 1:
                step //= 2
                continue
            yield chunk, size
            offset += step


def json_digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
