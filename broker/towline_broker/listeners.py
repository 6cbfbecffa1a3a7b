"""The broker's sockets: plain HTTP on loopback, TLS anywhere else."""

import asyncio
import contextlib
import errno
import json
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import uvicorn
from starlette.types import ASGIApp

from towline_broker.certificate import OWN_CERTIFICATE, Certificate, own_certificate
from towline_broker.heads import BoundedProtocol
from towline_broker.reach import Reach, is_loopback, unreachable, url_of
from towline_broker.settings import Settings
from towline_core.errors import InputError, TowlineError
from towline_core.site import SiteSpec
from towline_sites.ways import Address
from towline_wire.brokers import split_urls

_ALL_ADDRESSES = ("0.0.0.0", "::")
# Longer than any pause between a pilot's syncs, so that it keeps its connection.
_KEEP_ALIVE_SECONDS = 3600


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


class Listeners:
    """Binds at once, so that a busy port is reported before anything else is done."""

    def __init__(self, settings: Settings, own: Path | None = None) -> None:
        """`own` is the certificate of its own making, which is used unless the settings name another."""
        self._settings = settings
        self._own = own or settings.folder / OWN_CERTIFICATE
        self._ports_file = settings.folder / "ports.json"
        self._servers: list[tuple[_Server, asyncio.Task[None]]] = []
        self._gates: dict[tuple[str, int], int] = {}  # TLS listeners for sites: the address asked for, and its port
        self._remembered: dict[str, Any] = {"port": 0, "gates": []}
        self._remembers = settings.personal or settings.is_shared
        if self._remembers:
            with contextlib.suppress(FileNotFoundError, ValueError):
                self._remembered = json.loads(self._ports_file.read_text())
        if settings.personal:
            self._socket = _bind_preferring(settings.host, self._remembered["port"])
        else:
            self._socket = _bind(settings.host, settings.port)
        address, self._port = self._socket.getsockname()[:2]
        on_loopback = is_loopback(address)
        self._secure = not on_loopback or settings.certificate is not None
        self.pin = self._certificate().pin() if self._secure else None
        everywhere = address in _ALL_ADDRESSES
        self.local_url = url_of(self._secure, "127.0.0.1" if everywhere else address, self._port)
        self.public_url = settings.public_url or url_of(
            self._secure, socket.gethostname() if everywhere else settings.host, self._port
        )
        self.reach = Reach(
            *(self.local_url, self.public_url, self.pin, self._port),
            is_named=settings.public_url is not None,
            on_loopback=on_loopback,
            everywhere=everywhere,
        )

    async def start(self, app: ASGIApp) -> None:
        self._app = app
        await self._serve(self._socket, secure=self._secure)
        for host, asked, port in self._remembered["gates"]:
            with contextlib.suppress(TowlineError):  # on another login node, say
                await self._open_gate(host, asked, port)
        self._remember()

    async def stop(self) -> None:
        for server, _ in self._servers:
            server.should_exit = True
        await asyncio.gather(*(task for _, task in self._servers))

    async def for_site(self, spec: SiteSpec, route: str | None) -> Address:
        """`route` is this machine's address as the site's nodes reach it, if the site can tell."""
        personal = self._settings.personal
        if personal and spec.broker_url and spec.broker_url.startswith("https:"):
            for named in map(urlsplit, split_urls(spec.broker_url)):
                is_here = await asyncio.to_thread(is_loopback, named.hostname or "")
                await self._open_gate("127.0.0.1" if is_here else "0.0.0.0", named.port or 443, named.port or 443)
            return Address(spec.broker_url, self._certificate().pin())
        if address := self.reach.for_site(spec, route):
            return address
        if not personal:
            raise unreachable(spec)
        port = await self._open_gate(route or "0.0.0.0", 0, 0)
        return Address(url_of(True, route or socket.gethostname(), port), self._certificate().pin())

    async def for_anyone(self) -> Address | None:
        return self.reach.for_anyone()

    async def for_relays(self) -> Address:
        """Always TLS, since a relay's connections have crossed a cluster's network."""
        if self._secure:
            return Address(self.local_url, self.pin)
        return Address(url_of(True, "127.0.0.1", await self._open_gate("127.0.0.1", 0, 0)), self._certificate().pin())

    async def _open_gate(self, host: str, asked: int, port: int) -> int:
        if (host, asked) not in self._gates:
            bound = _bind(host, port) if asked else _bind_preferring(host, port)
            self._gates[host, asked] = bound.getsockname()[1]
            await self._serve(bound, secure=True)
            self._remember()
        return self._gates[host, asked]

    def _remember(self) -> None:
        if self._remembers:
            ports = {"port": self._port, "gates": [[*address, port] for address, port in self._gates.items()]}
            partial = self._ports_file.with_suffix(".partial")
            with contextlib.suppress(OSError):  # it must start on a full disk, so that its user can make room
                partial.write_text(json.dumps(ports))
                partial.replace(self._ports_file)

    def _certificate(self) -> Certificate:
        if self._settings.certificate:
            return Certificate(self._settings.certificate, self._settings.key)
        return own_certificate(self._own, socket.gethostname())

    async def _serve(self, bound: socket.socket, *, secure: bool) -> None:
        certificate = self._certificate() if secure else None
        config = uvicorn.Config(
            self._app,
            ssl_certfile=certificate.path if certificate else None,
            ssl_keyfile=certificate.key if certificate else None,
            http=BoundedProtocol,
            lifespan="off",
            ws="none",
            log_config=None,
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=2,
        )
        server = _Server(config)
        self._servers.append((server, asyncio.create_task(server.serve([bound]))))


def _bind(host: str, port: int) -> socket.socket:
    try:
        bound = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
        )
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise TowlineError(
                f"port {port} on {host} is already in use", fix="Choose another port, with --port."
            ) from None
        cause = f"cannot listen on {host}, port {port}: {(error.strerror or '').partition(' (')[0]}"
        raise InputError(cause, fix="Give an address of this machine, and a port above 1023.") from None
    # Connections inherit it; asyncio sets it only on sockets that it made itself.
    bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return bound


def _bind_preferring(host: str, port: int) -> socket.socket:
    try:
        return _bind(host, port)
    except TowlineError:
        return _bind(host, 0)
