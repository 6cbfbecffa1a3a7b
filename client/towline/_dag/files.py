"""What TOWLINE_HOME keeps of one DAG: its plan, its journal, how it stands, and what other commands ask of it."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from towline._api import Api
from towline._home import locked, read_json, write_json
from towline_core.dag.memory import Memory
from towline_core.errors import AccessError

# Others take the lock for an instant, to see whether it is free.
_PATIENCE_SECONDS = 2.0
_PROBE_SECONDS = 0.1


@dataclass(frozen=True, kw_only=True)
class Plan:
    """It stays on this machine, so nothing that a broker says is ever run here."""

    file: str
    folder: str
    macros: dict[str, str]
    allow_commands: bool
    environment: dict[str, str]
    fingerprint: str  # of the DAG's files
    is_followed: bool  # the follower keeps it going, and no `run` does
    sites: dict[str, list[str]] = field(default_factory=dict)  # the `shared_paths` of a run's own
    started: float | None = None  # deadlines count from then


@dataclass(kw_only=True)
class Standing:
    nodes: dict[str, int] = field(default_factory=dict)  # how many of the top DAG's are in each state
    succeeded: bool | None = None  # None until it has ended
    is_complete: bool = False  # it left nothing for another run
    scripts: int = 0  # running or deferred
    stalled: dict[str, int] | None = None  # the tasks' states, if its driver left because none could go on
    error: list[str | None] | None = None  # the cause and the fix, if its driver left for that
    warnings: list[str] = field(default_factory=list)  # from a driver that had no terminal


class DagFiles:
    def __init__(self, home: Path, key: str) -> None:
        self.path = home / "dags" / os.path.basename(key)
        self._journal = self.path / "journal"

    def plan(self) -> Plan:
        return Plan(**read_json(self.path / "plan.json"))

    def has_plan(self) -> bool:
        return read_json(self.path / "plan.json") is not None

    def save_plan(self, plan: Plan) -> None:
        write_json(self.path / "plan.json", asdict(plan))

    def standing(self) -> Standing:
        return Standing(**read_json(self.path / "standing.json") or {})

    def save_standing(self, standing: Standing) -> None:
        write_json(self.path / "standing.json", asdict(standing))

    def driven(self) -> AbstractContextManager[bool]:
        """For the one process that may change the DAG."""
        return locked(self.path / "lock", _PATIENCE_SECONDS)

    def has_driver(self) -> bool:
        with locked(self.path / "lock", _PROBE_SECONDS) as is_free:
            return not is_free

    def recall(self) -> Memory:
        memory = Memory()
        for line in self._journal.read_bytes().splitlines() if self._journal.exists() else ():
            try:
                records = json.loads(line)
            except ValueError:
                continue  # cut short by a crash, so nothing was done about it
            for record in records:
                memory.apply(record)
        return memory

    def remember(self, memory: Memory) -> None:
        """One line, so that a crash keeps all of these changes or none."""
        if memory.unsaved:
            with self._journal.open("ab") as file:
                file.write(b"\n" + json.dumps(memory.unsaved, separators=(",", ":")).encode())
                file.flush()
                os.fsync(file.fileno())
            memory.unsaved.clear()

    def ask(self, *request: str) -> Path:
        """The driver removes the file once it has acted."""
        path = self.path / "requests" / f"{time.time_ns():020}"
        write_json(path, request)
        return path

    def requests(self) -> Iterator[tuple[Path, Any]]:
        for path in sorted((self.path / "requests").glob("[0-9]*")):
            if request := read_json(path):
                yield path, request


def dag_files(api: Api, home: Path, bundle: int) -> DagFiles | None:
    """None unless this TOWLINE_HOME submitted the bundle, as a DAG."""
    if not (home / "dags").exists():
        return None
    try:
        files = DagFiles(home, api.get(f"bundles/{bundle}/notes")["key"])
    except AccessError:
        return None  # an admin who looks at someone else's bundle
    return files if files.has_plan() else None


def is_dag(file: str) -> bool:
    return file.lower().endswith(".dag")
