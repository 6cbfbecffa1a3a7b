"""The tables by which bundles grow, and wait for one another."""

from sqlalchemy import Index
from sqlmodel import Field, SQLModel


class Addition(SQLModel, table=True):
    """Consecutive tasks that were appended to an open bundle, under a label that makes a repeat harmless."""

    __table_args__ = (Index("addition_by_first", "bundle_id", "first"), {"sqlite_with_rowid": False})
    bundle_id: int = Field(primary_key=True)
    label: str = Field(primary_key=True)
    first: int
    size: int


additions = SQLModel.metadata.tables["addition"]
