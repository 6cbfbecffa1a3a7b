"""How the steps of `run` differ when its broker is on a login node."""

import math

from towline._bundle import Bundle
from towline._warnings import warn
from towline.cli.crew import Outcome
from towline.cli.output import note
from towline.cli.placing import remote_client
from towline.cli.resuming import EarlierRun
from towline.cli.run_steps import LEAVING_PATIENCE, Request, Run
from towline_core.errors import TowlineError
from towline_core.site import SiteSpec


class RemoteRun(Run):
    """The broker needs nothing of this machine, so only Ctrl-C may stop the work."""

    def __init__(self, login_site: SiteSpec, request: Request) -> None:
        self._remote = remote_client(login_site)
        super().__init__(self._remote, request)

    def carry_out(self) -> Outcome | Bundle:
        self._client._api.patience = math.inf
        return super().carry_out()

    def _abandon(self, error: BaseException) -> None:
        if self._bundle is None or self._is_detached:
            return
        if isinstance(error, KeyboardInterrupt):
            self._client._api.patience = LEAVING_PATIENCE
            try:
                self._crew.dismiss(self._bundle.number)
            except TowlineError as failure:
                self._is_detached = True
                warn(f"could not pause the run: {failure.cause}")
        else:
            note(f"Bundle {self._bundle.number} is left as it is. The same command attaches again.")

    def _has_ended_unseen(self, earlier: EarlierRun) -> bool:
        return not (earlier.notes["concluded"] or earlier.status.active or earlier.status.paused)

    def _is_under_way(self, earlier: EarlierRun) -> bool:
        return earlier.status.active and not (earlier.notes["concluded"] or earlier.status.paused)

    def _rejoin(self, bundle: Bundle) -> None:
        """The site file may have been mended, or the login node restarted."""
        self._add_sites()
        self._leave_to_broker(bundle)

    def _set_going(self, bundle: Bundle) -> None:
        self._files.forget()
        self._leave_to_broker(bundle)

    def _leave_to_broker(self, bundle: Bundle) -> None:
        self._crew.start(bundle.number)
        self._remote.close_when_ended(bundle.number)
        if self._request.detach:
            self._files.record(bundle.number)
            self._is_detached = True

    def _attend(self, bundle: Bundle) -> Outcome:
        return self._see_through(bundle)
