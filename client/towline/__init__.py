"""Towline: run many tasks on clusters and desktops."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from towline import classad as classad
    from towline._bundle import Bundle as Bundle
    from towline._client import Client as Client
    from towline._embedded.local import local as local
    from towline._result import Result as Result
    from towline._results import Results as Results
    from towline._status import Status as Status
    from towline._upstream import Upstream as Upstream
    from towline._warnings import TowlineWarning as TowlineWarning
    from towline_core.errors import AccessError as AccessError
    from towline_core.errors import InputError as InputError
    from towline_core.errors import NotFoundError as NotFoundError
    from towline_core.errors import TowlineError as TowlineError
    from towline_core.errors import UnreachableError as UnreachableError
    from towline_core.errors import WorkerError as WorkerError
else:
    # Each name loads on first use, because every one of our programs imports this package and most need little of it.
    _MODULES = {
        "AccessError": "towline_core.errors",
        "Bundle": "towline._bundle",
        "Client": "towline._client",
        "InputError": "towline_core.errors",
        "NotFoundError": "towline_core.errors",
        "Result": "towline._result",
        "Results": "towline._results",
        "Status": "towline._status",
        "TowlineError": "towline_core.errors",
        "TowlineWarning": "towline._warnings",
        "UnreachableError": "towline_core.errors",
        "Upstream": "towline._upstream",
        "WorkerError": "towline_core.errors",
        "classad": "towline.classad",
        "local": "towline._embedded.local",
    }
    __all__ = list(_MODULES)

    def __getattr__(name):
        from importlib import import_module

        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = import_module(_MODULES[name])
        return module if module.__name__ == f"{__name__}.{name}" else getattr(module, name)

    def __dir__():
        return sorted({*globals(), *__all__} - {"TYPE_CHECKING"})
