"""Bundles and sites, from a broker that is running and answers at once. This starts none, and keeps none alive."""

import contextlib
import re
import threading
import warnings
from typing import Any

from towline._api import Api
from towline._embedded.personal import running_login
from towline._home import home_folder
from towline._login import chosen_login
from towline.cli.output import states_text
from towline_core.errors import TowlineError

_PATIENCE_SECONDS = 2.0
_LATEST_BUNDLES = 30
_NEEDS_NO_QUOTES = re.compile(r"\w[\w.-]*", re.ASCII)


def bundle_numbers() -> dict[str, str]:
    return {
        str(int(each["bundle"])): (f"{each['name']}: " if each["name"] else "") + states_text(each["states"])
        for each in _listing("bundles", limit=_LATEST_BUNDLES)
    }


def site_names() -> dict[str, str]:
    sites = (each for each in _listing("sites") if _NEEDS_NO_QUOTES.fullmatch(each["name"]))
    return {each["name"]: f"{each['kind']}, {each['state']}" for each in sites}


def _listing(route: str, **query: Any) -> list[dict[str, Any]]:
    found: list[dict[str, Any]] = []

    def ask() -> None:
        with contextlib.suppress(TowlineError, OSError), warnings.catch_warnings(action="ignore"):
            if login := chosen_login(home_folder()) or running_login(home_folder()):
                found.extend(Api(login, passive=True).get(route, **query))

    # One limit for all that can hang: a name's look-up, a connection, a home on NFS.
    asking = threading.Thread(target=ask, daemon=True)
    asking.start()
    asking.join(_PATIENCE_SECONDS)
    return found.copy()
