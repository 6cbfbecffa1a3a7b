"""Where a TOWLINE_HOME's store is. With `--db` it is elsewhere, and commands must find it while no broker runs."""

from pathlib import Path

from towline._home import read_json, write_json
from towline_broker.operations.layout import DATABASE
from towline_broker.store.locations import public


def latest_store(home: Path) -> Path | str:
    return next(filter(_is_url, _names(home)[:1]), None) or known_stores(home)[0]


def known_stores(home: Path) -> list[Path]:
    """All files that have been served with this home's blobs, the latest first."""
    return [home / name for name in _names(home) if not _is_url(name)] or [default_store(home)]


def default_store(home: Path) -> Path:
    return home / "broker" / DATABASE


def remember_store(home: Path, location: Path | str) -> None:
    """A URL is kept without its password."""
    latest, known = latest_store(home), known_stores(home)
    if isinstance(location, str):
        urls, files = [public(location)], [path for path in known if path.exists()]
    elif isinstance(latest, str) or latest.resolve() != location.resolve():
        urls, files = (
            [],
            [location, *(path for path in known if path.exists() and path.resolve() != location.resolve())],
        )
    else:
        return
    # Relative where it can be, so that a home that is moved or copied uses its own.
    names = [path.relative_to(home) if path.is_relative_to(home) else path for path in files]
    write_json(home / "stores.json", [*urls, *map(str, names)])


def _names(home: Path) -> list[str]:
    return list(read_json(home / "stores.json") or ())


def _is_url(name: str) -> bool:
    return name.startswith("postgresql://")
