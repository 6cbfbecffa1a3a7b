"""How a broker is to run. This module imports no server library."""

from dataclasses import dataclass, field
from pathlib import Path

from towline_wire.units import MB

DEFAULT_PORT = 8650
DEFAULT_LEASE = 60.0


@dataclass(frozen=True)
class RequestLimits:
    rate: float = 200.0  # requests a second, for each user; may be infinite
    size: int = 64 * MB  # of one request of a submission, files aside


@dataclass(frozen=True)
class Settings:
    folder: Path
    host: str = "127.0.0.1"
    port: int = DEFAULT_PORT
    public_url: str | None = None
    database: Path | str | None = None  # an SQLite file, or the URL of a PostgreSQL database
    certificate: Path | None = None
    key: Path | None = None
    lease: float = DEFAULT_LEASE
    retention: float = 30 * 86400.0  # how long a bundle's files are kept, once it has ended and been fetched
    limits: RequestLimits = field(default_factory=RequestLimits)
    # A personal broker keeps its last port or takes any, listens wherever its sites need it to, and ends when idle.
    personal: bool = False
    idle_exit: float = 60.0
    redis: str | None = None  # with it, workers see to sites and housekeeping
    blobs: str | None = None

    @property
    def is_shared(self) -> bool:
        """Other brokers may use the same store."""
        return isinstance(self.database, str)


@dataclass(frozen=True)
class Ready:
    """Where a broker that has started listens, and the token of its first admin."""

    local_url: str
    public_url: str
    pin: str | None
    token: str
