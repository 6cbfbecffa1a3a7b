"""The latest forecast of each site that names one."""

from typing import Any

from sqlalchemy import JSON
from sqlmodel import Field, SQLModel

from towline_broker.store.declaring import table_of


class SiteForecast(SQLModel, table=True):
    __tablename__ = "forecast"
    site_id: int = Field(primary_key=True)
    reading: dict[str, Any] = Field(sa_type=JSON)  # a `Reading`
    taken: float  # when it was last read, sent or asked for
    reader: str | None = None  # the host of the broker that reads it; none if it is sent


forecasts = table_of(SiteForecast)
