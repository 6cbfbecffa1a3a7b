"""What is known of the power that is held, and what each site's was like."""

from sqlmodel import Field, SQLModel

from towline_broker.store.declaring import table_of

NO_SITE_ID = 0


class Metering(SQLModel, table=True):
    """For a holding whose draw is known, at least in part. Watts are for each CPU and each GPU."""

    holding_id: int = Field(primary_key=True)
    site_id: int
    carbon: float | None = None  # these two are the word of a lone pilot's owner
    energy_price: float | None = None
    stated_cpu: float | None = None
    stated_idle_cpu: float | None = None
    stated_gpu: float | None = None
    stated_idle_gpu: float | None = None
    read_cpu: float | None = None  # lately, by its meters
    read_idle_cpu: float | None = None
    read_gpu: float | None = None
    read_idle_gpu: float | None = None
    used_core_seconds: float = 0.0  # by its attempts that have ended
    used_gpu_seconds: float = 0.0
    idle_core_seconds: float = 0.0  # whose energy is in the tallies
    idle_gpu_seconds: float = 0.0
    settled: float  # until when that is so
    watts: float = 0.0  # of all of it, just before then
    grams_per_hour: float | None = None
    is_open: bool = Field(default=True, index=True)  # there may be more to settle


class SiteRate(SQLModel, table=True):
    """What a site's kWh emitted and cost for a while, noted at the time, so that no later forecast changes it."""

    __tablename__ = "site_rate"
    site_id: int = Field(primary_key=True)
    until: float = Field(primary_key=True)
    since: float
    carbon: float | None = None
    price: float | None = None
    watts: float  # that the site drew at the end of it


meterings, site_rates = map(table_of, (Metering, SiteRate))
