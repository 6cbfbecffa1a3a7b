"""Take new readings of forecasts into the store."""

from towline_broker.broker import Broker
from towline_broker.forecasts.registry import Kept
from towline_broker.forecasts.sources import Arrival
from towline_broker.sites.registry import KnownSite
from towline_broker.store.writer import Tx
from towline_core.errors import InputError
from towline_core.forecast import is_url
from towline_core.forecast_reading import Reading


def begin(tx: Tx, broker: Broker, site_id: int, arrival: Arrival | None) -> None:
    """For a site that has been added, perhaps not for the first time."""
    if arrival:
        record(tx, broker, site_id, *arrival)
    elif broker.forecasts.kept(tx, site_id):
        broker.forecasts.replace(tx, site_id, None)


def take_sent(tx: Tx, broker: Broker, site: KnownSite, reading: Reading) -> None:
    source, kept = site.spec.forecast, broker.forecasts.kept(tx, site.id)
    if source is None or is_url(source):
        raise InputError(f"site {site.spec.name} has no forecast file", fix="Name one in its site file, and add it.")
    if not (kept and kept.reader):  # or the broker sees for itself
        record(tx, broker, site.id, reading, None)


def record(tx: Tx, broker: Broker, site_id: int, reading: Reading, reader: str | None) -> None:
    older, source = broker.forecasts.of(tx, site_id), broker.sites.all(tx)[site_id].spec.forecast
    if older and reading.forecast:
        # Tasks that are running are accounted for by the rows of the past.
        reading = Reading.of(reading.forecast.after(older), tx.now)
    elif older and source and is_url(source):
        reading = Reading(older, reading.problem)  # a server's bad hour should not set off all that waits
    broker.forecasts.replace(tx, site_id, Kept(reading, tx.now, reader))
    broker.signal(tx, broker.work_appeared)
