"""Towline: run many tasks on clusters and desktops."""

from towline import classad
from towline._bundle import Bundle
from towline._client import Client
from towline._embedded.local import local
from towline._status import Status
from towline._warnings import TowlineWarning
from towline_core.errors import AccessError, InputError, NotFoundError, TowlineError, UnreachableError

__all__ = [
    "AccessError",
    "Bundle",
    "Client",
    "InputError",
    "NotFoundError",
    "Status",
    "TowlineError",
    "TowlineWarning",
    "UnreachableError",
    "classad",
    "local",
]
