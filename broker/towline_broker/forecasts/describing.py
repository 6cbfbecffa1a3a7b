"""What `site show` and `why` say of a site's forecast."""

from typing import Any

from towline_broker.broker import Broker
from towline_broker.forecasts.sources import shown_url
from towline_broker.sites.registry import KnownSite
from towline_broker.store.writer import Tx
from towline_core.forecast import Forecast, is_url
from towline_core.wording import moment


def describe_forecast(tx: Tx, broker: Broker, site: KnownSite, *, is_keeper: bool) -> dict[str, Any] | None:
    """Only who keeps the site learns where the forecast lies, and what is wrong there."""
    source, kept = site.spec.forecast, broker.forecasts.kept(tx, site.id)
    if source is None:
        return None
    forecast = broker.forecasts.of(tx, site.id)
    shown: dict[str, Any] = {"state": _state(forecast, tx.now), "trouble": unusable(forecast, tx.now)}
    if forecast and forecast.covers(tx.now):
        ahead = [(supply.carbon, start) for start, _, supply in forecast.spans(tx.now, forecast.stale_at)]
        least, least_at = min(ahead)
        shown |= {**forecast.at(tx.now)._asdict(), "least_carbon": least, "least_at": max(least_at, tx.now)}
        shown |= {"last_row": forecast.times[-1], "stale_at": forecast.stale_at}
    if is_keeper and kept:
        shown |= {"source": shown_url(source) if is_url(source) else source, "problem": kept.reading.problem}
        shown |= {"reader": kept.reader, "taken": kept.taken}
    return shown


def unusable(forecast: Forecast | None, now: float) -> str | None:
    """Completes `its forecast ...`."""
    if forecast is None:
        return "is missing or unreadable"
    if forecast.covers(now):
        return None
    if now < forecast.times[0]:
        return f"does not begin until {moment(forecast.times[0], now)}"
    return f"is stale: its last row is for {moment(forecast.times[-1], now)}"


def _state(forecast: Forecast | None, now: float) -> str:
    if forecast is None:
        return "missing"
    return "current" if forecast.covers(now) else "early" if now < forecast.times[0] else "stale"
