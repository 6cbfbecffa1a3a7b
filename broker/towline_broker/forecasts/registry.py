"""The stored forecasts, cached until one changes."""

from dataclasses import dataclass

from towline_broker.news import News
from towline_broker.store.forecast_tables import forecasts
from towline_broker.store.writer import Tx
from towline_core.forecast import Forecast
from towline_core.forecast_reading import Reading


@dataclass(frozen=True)
class Kept:
    reading: Reading
    taken: float
    reader: str | None  # the host of the broker that reads it; None if it is sent


class ForecastRegistry:
    def __init__(self, news: News) -> None:
        self._news = news
        self._kept: dict[int, Kept | None] = {}

    def of(self, tx: Tx, site_id: int) -> Forecast | None:
        """It may be stale."""
        kept = self.kept(tx, site_id)
        return kept.reading.forecast if kept else None

    def kept(self, tx: Tx, site_id: int) -> Kept | None:
        if site_id not in self._kept:
            row = tx.db.execute(forecasts.select().where(forecasts.c.site_id == site_id)).first()
            self._kept[site_id] = Kept(Reading.from_dict(row.reading), row.taken, row.reader) if row else None
        return self._kept[site_id]

    def replace(self, tx: Tx, site_id: int, kept: Kept | None) -> None:
        tx.db.execute(forecasts.delete().where(forecasts.c.site_id == site_id))
        if kept:
            values = {"reading": kept.reading.to_dict(), "taken": kept.taken, "reader": kept.reader}
            tx.db.execute(forecasts.insert().values(site_id=site_id, **values))
        self.forget()

    def forget(self) -> None:
        self._news.tell("forecasts")
        self._kept = {}
