"""Read a forecast where an admin has said that it is. None of this runs in a job of the store."""

import asyncio
import socket
import time
from pathlib import Path
from urllib.parse import urlsplit

from towline_broker.accounts import Caller, ForbiddenError
from towline_core.errors import InputError
from towline_core.forecast import is_url
from towline_core.forecast_file import MAX_FORECAST_SIZE, SPREADSHEET_ENCODING, parse_forecast
from towline_core.forecast_reading import ForecastWatch, Reading
from towline_core.site import SiteSpec
from towline_core.textfile import decode
from towline_wire.units import format_duration, format_size

FETCH_SECONDS = 15.0
_FIX = "Check the forecast's URL."

# A reading, and the host of the broker that made it, if one did.
Arrival = tuple[Reading, str | None]


async def first_reading(caller: Caller, spec: SiteSpec, sent: object, *, has_agent: bool) -> Arrival | None:
    """For a site that is being added. `sent` is what its sender found in the file."""
    if spec.forecast is None:
        return None
    if is_url(spec.forecast):
        if not caller.admin:
            cause = f"only an admin may have the broker fetch a forecast from a URL, and {caller.name} is not one"
            raise ForbiddenError(cause, fix="Download it to a file, and name that. The agent sends it when it changes.")
        return await fetch(spec.forecast), socket.gethostname()
    theirs = Reading(problem="it has not been sent") if sent is None else Reading.from_dict(sent)
    if has_agent or not caller.admin:
        return theirs, None
    try:
        ours = await asyncio.to_thread(lambda: ForecastWatch(Path(spec.forecast or "")).read())
    except InputError as error:
        if theirs.forecast is None:  # the sender will name the site file as the place
            raise InputError(
                f"on the broker's machine, {error.place or 'its forecast'}: {error.cause}", fix=error.fix
            ) from None
        return theirs, None
    # On another machine the same path may be another file.
    return (ours, socket.gethostname()) if theirs.forecast in (None, ours.forecast) else (theirs, None)


async def fetch(url: str) -> Reading:
    name = shown_url(url)
    try:
        text = decode(await _download(url, name), name, SPREADSHEET_ENCODING)
        return Reading.of(await asyncio.to_thread(parse_forecast, text, name, time.time()), time.time())
    except InputError as error:
        return Reading.failed(error)


def shown_url(url: str) -> str:
    """Without the parts that may hold a key."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


async def _download(url: str, name: str) -> bytes:
    import httpx  # most brokers have no use for it

    content = bytearray()
    try:
        async with (
            asyncio.timeout(FETCH_SECONDS),
            httpx.AsyncClient(follow_redirects=True, timeout=None, headers={"Accept-Encoding": "identity"}) as client,
            client.stream("GET", url) as response,
        ):
            if response.status_code != httpx.codes.OK:
                raise InputError(f"{name} answered {response.status_code} {response.reason_phrase}", fix=_FIX)
            async for block in response.aiter_bytes():
                content += block
                if len(content) > MAX_FORECAST_SIZE:
                    cause = f"{name} is larger than the limit of {format_size(MAX_FORECAST_SIZE)}"
                    raise InputError(cause, fix="Ask for fewer rows.")
    except TimeoutError:
        raise InputError(f"{name} did not answer within {format_duration(FETCH_SECONDS)}", fix=_FIX) from None
    except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError) as error:
        raise InputError(f"cannot fetch {name}: {str(error) or type(error).__name__}", fix=_FIX) from None
    return bytes(content)
