"""The tables behind `usage --since`. Nothing is ever purged from them."""

from sqlmodel import Field, SQLModel

from towline_broker.store.declaring import CLUSTERED, table_of

QUARTER_HOUR, DAY = 900, 86400


class Holding(SQLModel, table=True):
    """A stretch for which cores were ours: one run of an allocation, or the life of a pilot that has none."""

    id: int = Field(primary_key=True)
    allocation_id: int | None = Field(default=None, index=True)  # until the batch system requeues it
    holder_id: int  # the user whose idle time it is
    site: str
    cpus: int
    gpus: int
    since: float
    listed: float  # when its site last showed it running; its pilots may have been heard later


class Presence(SQLModel, table=True):
    pilot_id: int = Field(primary_key=True)
    holding_id: int = Field(index=True)
    heard: float


class Tally(SQLModel, table=True):
    """What a bundle's ended attempts used in one period. Each second is in a quarter hour's row, and in a day's."""

    __table_args__ = CLUSTERED
    period: int = Field(primary_key=True)  # its length
    number: int = Field(primary_key=True)  # counted from 1970
    bundle_id: int = Field(primary_key=True)
    site: str = Field(primary_key=True)
    holder_id: int = Field(primary_key=True)
    owner_id: int
    earliest: float  # these two bound the use within the period
    latest: float
    attempts: float  # that started in it
    core_seconds: float
    evicted_core_seconds: float
    lost_core_seconds: float
    cpu_seconds: float
    gpu_seconds: float
    # The fields of an `Energy`. Rows of bundle 0 have only these, for idle time.
    wh: float
    measured_wh: float
    grams: float
    cost: float
    unmetered_seconds: float
    wh_without_carbon: float
    wh_without_price: float


class LostAttempt(SQLModel, table=True):
    """What was counted for an attempt whose pilot fell silent, to be taken back if it turns up again."""

    __tablename__ = "lost_attempt"
    bundle_id: int = Field(primary_key=True)
    idx: int = Field(primary_key=True)
    number: int = Field(primary_key=True)
    group_id: int
    pilot_id: int
    started: float
    seconds: float
    watts: float
    is_partial: bool


holdings, presences, tallies, lost_attempts = map(table_of, (Holding, Presence, Tally, LostAttempt))
