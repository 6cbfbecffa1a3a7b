"""The tables by which bundles grow, and wait for one another."""

from sqlalchemy import Index
from sqlmodel import Field, SQLModel

from towline_broker.store.declaring import CLUSTERED, table_of


class Addition(SQLModel, table=True):
    """Consecutive tasks that were appended to an open bundle, under a label that makes a repeat harmless."""

    __table_args__ = (Index("addition_by_first", "bundle_id", "first"), CLUSTERED)
    bundle_id: int = Field(primary_key=True)
    label: str = Field(primary_key=True)
    first: int
    size: int


class Dependency(SQLModel, table=True):
    """A bundle's tasks wait until those of an older one are done."""

    bundle_id: int = Field(primary_key=True)
    parent_id: int = Field(primary_key=True, index=True)
    each: bool  # a task waits only for the parent's task with its own index
    takes_outputs: bool
    met: bool  # the whole parent is done
    cursor: int  # the latest of the parent's events that has been acted on


class Sweep(SQLModel, table=True):
    """Of a bundle whose waiting tasks have yet to be gone through once, which starts when it waits for no whole one."""

    bundle_id: int = Field(primary_key=True)
    next: int


additions, dependencies, sweeps = map(table_of, (Addition, Dependency, Sweep))
