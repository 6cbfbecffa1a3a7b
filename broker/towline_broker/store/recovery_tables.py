"""The tables by which tasks outlive their pilots, and pilots their tasks."""

from typing import Any

from sqlalchemy import JSON
from sqlmodel import Field, SQLModel

from towline_broker.store.declaring import table_of


class Checkpoint(SQLModel, table=True):
    """A task's latest saved state."""

    bundle_id: int = Field(primary_key=True)
    idx: int = Field(primary_key=True)
    grant: int  # the task's count of grants when it was saved
    number: int  # how many it has saved
    saved: float
    archives: list[Any] = Field(sa_type=JSON)  # a payload from each node; none once its owner has discarded it


class Loss(SQLModel, table=True):
    """The pilots that died in a row while they held a task."""

    bundle_id: int = Field(primary_key=True)
    idx: int = Field(primary_key=True)
    grant: int  # the task's count of grants at the latest
    ran: float  # how long it had run then
    deaths: int
    strikes: int  # the last so many of those looked like its doing
    lone_strikes: int  # and at so many, no other task was in question


class Probation(SQLModel, table=True):
    """Of a bundle in which tasks have failed before any succeeded."""

    bundle_id: int = Field(primary_key=True)
    stage: str = Field(index=True)  # watching, holding or over
    failure: str  # the first one's reason
    failures: int


checkpoints, losses, probations = map(table_of, (Checkpoint, Loss, Probation))
