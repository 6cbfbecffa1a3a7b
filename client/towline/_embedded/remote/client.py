"""A client of the personal broker on a site's login node."""

import hashlib
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from textwrap import indent

import httpx

from towline._api import Api
from towline._client import Client
from towline._embedded.remote.link import open_link
from towline._embedded.remote.login_node import LoginNode
from towline._embedded.remote.tunnel import Tunnel
from towline._home import home_folder
from towline._login import Login
from towline_core.errors import TowlineError, UnreachableError
from towline_core.site import SiteSpec
from towline_sites.adapter import LoginError, OutageError, SiteError


class RemoteClient(Client):
    """`tell` hears of what takes long: an installation, or a connection that is lost."""

    def __init__(self, spec: SiteSpec, tell: Callable[[str], None]) -> None:
        self._home = home_folder()
        self._node = LoginNode(spec, tell)
        self._site = spec.name
        self._tell = tell

    def close_when_ended(self, bundle: int) -> None:
        """Leave a process there that gives up the run's allocations at its end, whether we are there or not."""
        with suppress(SiteError, UnreachableError):  # without it they leave after their idle_timeout
            open_link(self._node, self._remote_home, str(bundle)).close()

    @cached_property
    def _api(self) -> Api:
        self._node.prepare()
        return _TunnelledApi(Tunnel(partial(open_link, self._node, self._remote_home)), self._node, self._tell)

    @property
    def _remote_home(self) -> str:
        """One for each site and TOWLINE_HOME. A command typed there would take outputs that are meant for here."""
        ours = hashlib.sha256(os.fsencode(os.path.realpath(self._home))).hexdigest()[:8]
        return f"{self._node.folder}/brokers/{self._site}-{ours}"


class _TunnelledApi(Api):
    def __init__(self, tunnel: Tunnel, node: LoginNode, tell: Callable[[str], None]) -> None:
        super().__init__(Login(tunnel.url, tunnel.token, source="site"), self._mend)
        self._tunnel = tunnel
        self._node = node
        self._tell = tell
        self._has_told = False

    def _failure(self, url: str, error: httpx.TransportError) -> TowlineError:
        trouble = self._tunnel.trouble
        if trouble is None:
            return UnreachableError(f"the connection to {self._node.name} broke off", fix="Try again.")
        is_passing = isinstance(trouble, SiteError | UnreachableError)
        return UnreachableError(trouble.cause, fix=trouble.fix) if is_passing else trouble

    def _mend(self) -> Login:
        """Called before each further try, which opens a new link."""
        trouble = self._tunnel.trouble
        if trouble and self.patience and not self._has_told:
            self._tell(f"Lost the connection, and trying again. The work there goes on.\n{indent(str(trouble), '  ')}")
        self._has_told = trouble is not None
        if isinstance(trouble, LoginError) and (sys.stdin.isatty() or os.environ.get("SSH_ASKPASS")):
            with suppress(OutageError):
                self._node.shell.log_in()
        return self.login
