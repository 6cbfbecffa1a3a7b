"""Where a TOWLINE_HOME's store is. With `--db` it is elsewhere, and commands must find it while no broker runs."""

from pathlib import Path

from towline._home import read_json, write_json
from towline_broker.operations.layout import DATABASE


def known_stores(home: Path) -> list[Path]:
    """All that have been served with this home's blobs, the latest first."""
    return [home / name for name in read_json(home / "stores.json") or ()] or [default_store(home)]


def default_store(home: Path) -> Path:
    return home / "broker" / DATABASE


def remember_store(home: Path, database: Path) -> None:
    known = known_stores(home)
    if known[0].resolve() != database.resolve():
        others = [path for path in known if path.exists() and path.resolve() != database.resolve()]
        # Relative where it can be, so that a home that is moved or copied uses its own.
        names = [path.relative_to(home) if path.is_relative_to(home) else path for path in (database, *others)]
        write_json(home / "stores.json", list(map(str, names)))
