"""Drive a site under a claim, so that only one process acts on it at a time."""

import asyncio
import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

from towline_broker.sites.driver import Driver, SiteDrivers
from towline_broker.store.team_tables import claims as claim_table
from towline_broker.store.writer import Store, Tx
from towline_broker.team import claims

P = ParamSpec("P")
T = TypeVar("T")


async def drive(drivers: SiteDrivers, site_id: int, holder: str, notes: dict[str, str]) -> None:
    """Until cancelled. `notes` are what the outpost of the last process that drove it had written down."""
    broker = drivers.broker
    folder = drivers.folder_of((await broker.store.run(broker.sites.all))[site_id])
    _write_notes(folder, notes)
    driver = Driver(drivers, site_id, Fence(broker.store, f"{claims.SITE}{site_id}", holder, folder, notes))
    with contextlib.closing(driver):
        await driver.run()


class Fence:
    """Runs jobs only while the claim holds. Each also saves the outpost's notes for a successor on another machine."""

    def __init__(self, store: Store, claim: str, holder: str, folder: Path, notes: dict[str, str]) -> None:
        self._store, self._claim, self._holder, self._folder, self._saved = store, claim, holder, folder, notes

    async def run(self, job: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        notes = _read_notes(self._folder)

        def fenced(tx: Tx) -> tuple[T] | None:
            if not claims.is_held_by(tx, self._claim, self._holder):
                return None
            if notes != self._saved:
                tx.db.execute(claim_table.update().where(claim_table.c.name == self._claim).values(details=notes))
            return (job(tx, *args, **kwargs),)

        outcome = await self._store.run(fenced)
        if outcome is None:
            raise asyncio.CancelledError
        self._saved = notes
        return outcome[0]


def _read_notes(folder: Path) -> dict[str, str]:
    notes = {}
    for path in folder.glob("*.json"):
        with contextlib.suppress(OSError):
            notes[path.name] = path.read_text()
    return notes


def _write_notes(folder: Path, notes: dict[str, str]) -> None:
    for name, text in notes.items():
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (folder / Path(name).name).write_text(text)
