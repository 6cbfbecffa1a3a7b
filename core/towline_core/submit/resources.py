"""`request_NAME`, for a resource other than cores, memory, disk and GPUs."""

import re

from towline_core.errors import did_you_mean
from towline_core.submit.keys import KNOWN
from towline_core.submit.settings import Settings

_REQUEST = re.compile(r"request_([a-z][a-z0-9_]+)")
_BUILT_IN = ("cpus", "disk", "gpus", "memory")


def custom_resources(settings: Settings) -> dict[str, str]:
    """The keys that ask for one, each with the resource's name. A near miss of a built-in one counts as a typo."""
    requests = filter(None, map(_REQUEST.fullmatch, settings.macros))
    return {
        request[0]: settings.macros[request[0]].name[len("request_") :]
        for request in requests
        if request[0] not in KNOWN and not _is_typo(request[1]) and settings.text(request[0])
    }


def _is_typo(name: str) -> bool:
    return name in ("mem", "ram", "core", "cores") or did_you_mean(name, _BUILT_IN) is not None
