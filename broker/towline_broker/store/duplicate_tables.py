"""The second copies of stragglers."""

from typing import Any

from sqlalchemy import JSON
from sqlmodel import Field, SQLModel

from towline_broker.store.declaring import table_of


class Duplicate(SQLModel, table=True):
    """A grant that a second pilot runs too. The task's row names the copy that can change it, and this the other."""

    bundle_id: int = Field(primary_key=True)
    idx: int = Field(primary_key=True)
    grant: int = Field(primary_key=True)
    group_id: int  # the task's, when it was duplicated
    attempt: int  # the original's
    reason: str
    pilot_id: int
    holder_id: int | None = Field(index=True)  # of the other copy, until that has ended
    command: dict[str, Any] | None = Field(sa_type=JSON(none_as_null=True))  # until its pilot has been told
    started: float | None = None
    called_off: bool = False
    took_over: bool = False  # it became the task's next attempt, and the original became the other copy
    result: dict[str, Any] | None = Field(default=None, sa_type=JSON(none_as_null=True))  # unless it took over


duplicates = table_of(Duplicate)
