"""What processes that share a PostgreSQL store tell each other. Nothing here outlives them for long."""

from typing import Any

from sqlalchemy import JSON
from sqlmodel import Field, SQLModel

from towline_broker.store.declaring import table_of


class Notice(SQLModel, table=True):
    """The news of one commit."""

    number: int = Field(primary_key=True, sa_column_kwargs={"autoincrement": False})  # without gaps
    time: float
    body: str  # JSON


class Claim(SQLModel, table=True):
    """A process's sign of life, or its hold on a duty."""

    name: str = Field(primary_key=True)
    holder: str
    until: float
    details: dict[str, Any] = Field(sa_type=JSON)


notices, claims = map(table_of, (Notice, Claim))
