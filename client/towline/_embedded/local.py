"""A temporary pool on this machine."""

import atexit
import shutil
import tempfile
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from towline._bundle import Bundle
from towline._client import Client
from towline._embedded.personal import stop_broker
from towline._embedded.pilot import LocalPilot
from towline._status import all_bundles
from towline._warnings import warn
from towline_core.errors import InputError

if TYPE_CHECKING:
    from towline_core.site import SiteSpec


def local(cpus: int | None = None) -> Client:
    """A broker and a pilot of their own, which end with the `with` block, with `close`, or with the program."""
    if cpus is not None and (not isinstance(cpus, int) or cpus < 1):
        raise InputError(f"cpus must be a whole number from 1, not {cpus!r}")
    return _LocalPool(cpus)


class _LocalPool(Client):
    _is_closed_pool = True

    def __init__(self, cpus: int | None) -> None:
        self._home = Path(tempfile.mkdtemp(prefix="towline-"))
        self._login = self._token = None
        self._pilot: LocalPilot | None = None
        self._tending = threading.Lock()
        atexit.register(self.close)
        try:
            self._pilot = LocalPilot(self._api, self._home, self._new_token, [f"--cpus={cpus}"] if cpus else [])
            self._pilot.await_joining(lambda pilot: True)
        except BaseException:
            self.close()
            raise

    def __exit__(self, *error: object) -> None:
        try:
            if error[0] is None and self._pilot:
                for engine in list(self._engines):
                    engine.finish()
                self._save_outputs()
        finally:
            self.close()

    def close(self) -> None:
        atexit.unregister(self.close)
        self._abort_executors()
        if self._pilot:
            self._pilot.stop()
            self._pilot = None
        super().close()
        stop_broker(self._home)
        shutil.rmtree(self._home, ignore_errors=True)

    def _save_outputs(self) -> None:
        """The pool's store is about to be deleted."""
        for status in all_bundles(self._api):
            if status.unfetched:
                self.bundle(status.bundle).fetch()
            if not status.ended:
                advice = "call its wait() first" if status.active else "it had tasks that were held or left waiting"
                warn(f"the pool was closed before bundle {status.bundle} had ended; {advice}")

    def _bundle(self, number: int, count: int) -> Bundle:
        return Bundle(self._api, self._home, number, count, while_waiting=self._tend)

    def _site_paths(self, own: Iterable["SiteSpec"] = ()) -> dict[str, Sequence[str]]:
        return {}  # it has no sites

    def _tend(self) -> None:
        """Several threads may wait at once, and only one must replace a pilot that has died."""
        with self._tending:
            if self._pilot:
                self._pilot.tend()

    def _new_token(self) -> str:
        return str(self._api.call("POST", "pilot-tokens", {}))
