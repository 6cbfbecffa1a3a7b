"""Try out a login before it is saved."""

from contextlib import closing
from dataclasses import replace
from typing import Any

from towline._api import Api
from towline._failures import combined
from towline._login import Login
from towline._warnings import warn
from towline_core.errors import AccessError, InputError, TowlineError, UnreachableError

_SECONDS_FOR_ONE_OF_SEVERAL = 5.0
_ONE_STORE = "Name only brokers that were started with the same --db and the same certificate."


def greet_all(login: Login) -> str:
    """Gives the user's name. A wrong URL must show now, not on the day when the first broker fails."""
    if len(login.urls) == 1:
        with closing(Api(login)) as api:
            return str(api.get("me")["user"])
    answers: dict[str, Any] = {}
    absent: list[TowlineError] = []
    for url in login.urls:
        with closing(Api(replace(login, url=url), timeout=_SECONDS_FOR_ONE_OF_SEVERAL)) as api:
            try:
                answers[url] = api.get("me")
            except UnreachableError as error:
                absent.append(error)
            except AccessError as error:
                cause = error.cause if url in error.cause else f"{url}: {error.cause}"
                raise AccessError(cause, fix=_ONE_STORE if answers else error.fix) from None
    if not answers:
        raise combined(absent)
    first, me = next(iter(answers.items()))
    if strangers := [url for url, answer in answers.items() if answer["broker"] != me["broker"]]:
        raise InputError(f"{first} and {strangers[0]} do not serve the same store", fix=_ONE_STORE)
    for failure in absent:
        warn(failure.cause)
    return str(me["user"])
