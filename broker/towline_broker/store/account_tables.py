"""The schema's part for users: who they are, their tokens, whom they accept, and what they changed."""

from typing import Any

from sqlalchemy import JSON, BigInteger
from sqlmodel import Field, SQLModel

from towline_broker.store.declaring import IDS_NEVER_REUSED


class UserGroup(SQLModel, table=True):
    __tablename__ = "user_group"
    name: str = Field(primary_key=True)
    weight: float


class User(SQLModel, table=True):
    __table_args__ = IDS_NEVER_REUSED
    id: int = Field(primary_key=True)
    name: str = Field(unique=True)
    admin: bool = False
    disabled: bool = False
    group_name: str | None = None
    recent_cores: float = 0.0  # a decaying average of the cores in use, as of `recent_at`
    recent_at: float = 0.0
    stored_bytes: int = Field(default=0, sa_type=BigInteger)  # kept by `byte_counts`
    # The quotas in force, None for no limit. Each is a copy of the pool's default, unless it is the user's own.
    max_queued: int | None = Field(default=None, sa_type=BigInteger)
    max_stored: int | None = Field(default=None, sa_type=BigInteger)
    own_max_queued: bool = False
    own_max_stored: bool = False


class Token(SQLModel, table=True):
    """A user's, a site agent's or a pilot's. One that has ended stays a while, to say so and to link its offspring."""

    __table_args__ = IDS_NEVER_REUSED
    id: int = Field(primary_key=True)
    digest: str = Field(unique=True)
    role: str
    user_id: int = Field(index=True)
    name: str | None = None
    created: float
    used: float | None = None  # saved about once a minute
    expires: float | None = None  # a pilot's holds beyond this, for as long as that pilot is in the pool
    revoked: float | None = None
    revoked_as: str | None = None  # completes "this token ..."
    parent_id: int | None = Field(default=None, index=True)  # the token that asked for it
    replaces: int | None = Field(default=None, index=True)  # by rotation
    is_brokers: bool = False  # the login that the broker saves for whoever starts it
    site_id: int | None = None
    allocation_id: int | None = Field(default=None, index=True)
    bundle_id: int | None = Field(default=None, index=True)  # the only bundle that its pilots serve
    terms: dict[str, Any] | None = Field(default=None, sa_type=JSON)


class Consent(SQLModel, table=True):
    """The user lets their tasks run on the provider's sites and pilots."""

    provider_id: int = Field(primary_key=True)
    user_id: int = Field(primary_key=True)
    token_id: int
    given: float


class AuditEntry(SQLModel, table=True):
    __tablename__ = "audit_entry"
    __table_args__ = IDS_NEVER_REUSED
    id: int = Field(primary_key=True)
    time: float = Field(index=True)
    user_id: int | None = Field(default=None, index=True)  # None: the broker itself
    token_id: int | None = Field(default=None, index=True)
    about_id: int | None = Field(default=None, index=True)  # another user whom it concerns
    action: str
    subject: str
    details: dict[str, Any] = Field(sa_type=JSON)
