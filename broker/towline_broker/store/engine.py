"""Open the store, in SQLite or PostgreSQL."""

from collections.abc import Callable
from pathlib import Path

from towline_broker.store.files import is_on_local_disk
from towline_broker.store.locations import require_driver
from towline_broker.store.sqlite import open_database
from towline_broker.store.writer import Store


def open_store(location: Path | str, clock: Callable[[], float] | None = None) -> Store:
    """A path is a SQLite file, and a string a PostgreSQL URL. Without a clock, jobs get the database's own time."""
    if isinstance(location, Path):
        return Store(open_database(location, exclusive=not is_on_local_disk(location.parent)), clock)
    require_driver()
    from towline_broker.store.postgres.database import open_postgres

    return Store(open_postgres(location), clock)
