"""What the broker asks of a batch system or a cloud."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, Protocol

from towline_core.errors import TowlineError
from towline_core.site import Shape

TAG_PREFIX = "towline-"

JobState = Literal["pending", "running", "ending", "unknown"]


class SiteError(TowlineError):
    """A batch command failed. `uncertain` means that it may have taken effect all the same."""

    def __init__(self, cause: str, *, fix: str | None = None, uncertain: bool = False) -> None:
        super().__init__(cause, fix=fix)
        self.uncertain = uncertain


class OutageError(SiteError):
    """The site could not be reached at all. That counts against no allocation."""


class LoginError(OutageError):
    """The site wants a person: for a password, a second factor, a new ticket or a new host key."""


class RelayError(SiteError):
    """A gateway was reached, but could not run the relay."""


class FullError(SiteError):
    """There is no room just now, and no queue to wait in. That is no failure."""


@dataclass(frozen=True)
class Launch:
    """One allocation to ask for."""

    tag: str  # unique, and starts with TAG_PREFIX; it becomes the job's name
    shape: Shape
    zipapp: bytes = field(repr=False)
    token: str = field(repr=False)
    pilot_args: list[str]  # how the pilot calls home, such as --url=URL and --pin=FINGERPRINT


@dataclass(frozen=True)
class Job:
    """An unfinished allocation, as the batch system lists it."""

    id: str
    state: JobState
    reason: str = ""  # the queue's own words


class Adapter(Protocol):
    """Every method blocks, within a time limit. One thread calls them, and a restart must lose no allocation."""

    def check(self) -> None:
        """Raise `InputError` if a shape could never be granted, or `SiteError` if the scheduler does not answer."""

    def submit(self, launch: Launch) -> str:
        """Queue an allocation and return its job id. After an uncertain `SiteError`, look for its tag in `poll`."""

    def poll(self) -> dict[str, Job]:
        """This Unix user's unfinished allocations by tag, other brokers' included. A partial list is a `SiteError`."""

    def cancel(self, job_ids: Iterable[str]) -> None:
        """End these allocations; their pilots get TERM. Ids of jobs that have ended are ignored."""

    def output(self, tag: str) -> str:
        """The end of what the allocation printed, or "" if none of it can be seen from here."""

    def forget(self, tag: str) -> None:
        """Delete what the allocation printed."""

    def route(self) -> str | None:
        """This machine's address as the site's nodes would reach it: loopback if they are this machine."""
