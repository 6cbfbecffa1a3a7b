"""Send a site's forecast file to a broker that may be unable to read it, and again whenever it changes."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from towline._api import Api
from towline_core.errors import TowlineError
from towline_core.forecast import is_url
from towline_core.forecast_reading import ForecastWatch
from towline_core.site import SiteSpec


def forecast_file(spec: SiteSpec) -> str | None:
    return spec.forecast if spec.forecast and not is_url(spec.forecast) else None


def with_forecast(spec: SiteSpec) -> dict[str, Any]:
    """The site as the broker takes it. Raises `InputError` if its forecast file is there, but wrong."""
    file = forecast_file(spec)
    return spec.to_dict() | ({"reading": ForecastWatch(Path(file)).read().to_dict()} if file else {})


class ForecastSender:
    def __init__(self, file: str, route: str, say: Callable[[str], None] = lambda text: None) -> None:
        self._watch = ForecastWatch(Path(file))
        self._route = route
        self._say = say

    def tend(self, api: Api) -> None:
        if reading := self._watch.look():
            try:
                api.call("PUT", self._route, reading.to_dict())
            except TowlineError:  # whoever tends this will hear of it too
                self._watch.forget()
                return
            if reading.problem:
                self._say(f"no work waits for this forecast: {reading.problem}")
