"""Words for a site's forecast."""

import time
from typing import Any

from towline._warnings import warn
from towline_core.wording import moment, time_of
from towline_wire.units import format_duration

_RUN_NOW = "No work waits for cleaner power here."


def forecast_text(site: dict[str, Any]) -> str | None:
    forecast, now = site["forecast"], time.time()
    if forecast is None:
        return None
    lines = [f"It {forecast['trouble']}. {_RUN_NOW}"] if forecast["trouble"] else _outlook(forecast, now)
    if forecast.get("problem"):
        lines.append(forecast["problem"])
    if "source" in forecast:
        lines.append(_origin(site, format_duration(max(0.0, now - forecast["taken"]))))
    return "\n".join(lines)


def warn_of_forecast(forecast: dict[str, Any], site: str) -> None:
    if forecast["trouble"]:
        problem = f": {forecast['problem']}" if forecast.get("problem") else ""
        warn(f"no work waits for cleaner power at site {site}, whose forecast {forecast['trouble']}{problem}")


def _outlook(forecast: dict[str, Any], now: float) -> list[str]:
    present = [f"{forecast['carbon']:,.0f} g/kWh"]
    if forecast["price"] is not None:
        present.append(f"{forecast['price']:g} a kWh")
    if forecast["renewable"] is not None:
        present.append(f"{forecast['renewable']:,.0f} W of its own supply")
    cleanest = "nothing cleaner is to come"
    if forecast["least_carbon"] < forecast["carbon"]:
        cleanest = f"least, {forecast['least_carbon']:,.0f} g/kWh, at {moment(forecast['least_at'], now)}"
    return [
        f"Now {', '.join(present)}; {cleanest}.",
        f"Its last row is for {time_of(forecast['last_row'])}, and holds until {moment(forecast['stale_at'], now)}.",
    ]


def _origin(site: dict[str, Any], age: str) -> str:
    forecast = site["forecast"]
    if forecast["reader"]:
        verb = "tried" if forecast["problem"] else "read"
        return f"The broker on {forecast['reader']} {verb} {forecast['source']} {age} ago."
    if site["agent"]:
        return f"Its agent sent {forecast['source']} {age} ago."
    return f"A copy of {forecast['source']} was sent {age} ago. `site add`, or a `run` while it watches, renews it."
