"""Our end of a relay: start it on a gateway, keep it up, and pass its connections on to the broker."""

import asyncio
import base64
import json
import subprocess
import threading
import urllib.request
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from urllib.parse import unquote, urlsplit

from towline_sites.adapter import OutageError, RelayError, SiteError
from towline_sites.shell import Shell
from towline_sites.shell.local import kill
from towline_wire.tunnel import GREETING, Ends, Tunnel, pipe_reader, pipe_writer

_START_SECONDS = 90.0
_LONGEST_PAUSE = 5.0
_SSH_FAILED = 255


@dataclass(frozen=True)
class Greeting:
    url: str | None  # None: the address that it was given is not that gateway's to take
    note: str | None  # the file there that holds its current URL


class Relay:
    """It runs on a thread of its own, from its creation until `close`."""

    def __init__(self, shell: Shell, script: Callable[[], str], target: str, on_up: Callable[[Greeting], None]) -> None:
        self.greeting: Greeting | None = None  # the latest
        self.tunnel: Tunnel | None = None  # while it is up
        self.error: SiteError | None = None  # why the latest start failed
        self.settled = threading.Event()  # clear while a first start, or one after a cut, is under way
        self.shell, self._script, self._target, self._on_up = shell, script, target, on_up
        self._closing = threading.Event()
        threading.Thread(target=self._keep_up, daemon=True).start()

    def close(self) -> None:
        self._closing.set()

    def _keep_up(self) -> None:
        pause = 0.5
        while not self._closing.is_set():
            try:
                self._run_once()
                pause = 0.5
            except SiteError as error:
                self.error = error
                self.settled.set()
                # A gateway that cannot run the relay will not learn to soon.
                pause = min(2 * pause, _LONGEST_PAUSE if isinstance(error, OutageError) else 60.0)
            if self.greeting and self.greeting.url is None:
                return
            self._closing.wait(pause)

    def _run_once(self) -> None:
        script = self._script()
        process = self.shell.start(["bash", "-s"])
        try:
            asyncio.run(self._converse(process, script))
        finally:
            self.tunnel = None
            with suppress(subprocess.TimeoutExpired):
                process.wait(2.0)  # its input has ended, so it clears up and leaves
            kill(process)
            process.wait()

    async def _converse(self, process: subprocess.Popen[bytes], script: str) -> None:
        assert process.stdin and process.stdout and process.stderr
        reader, writer = await pipe_reader(process.stdout), await pipe_writer(process.stdin)
        complaints = asyncio.ensure_future((await pipe_reader(process.stderr)).read())
        try:
            writer.write(script.encode())
            self.greeting = await self._greeting(process, reader, complaints)
            self._on_up(self.greeting)
            self.tunnel = Tunnel((reader, writer), partial(_connect, self._target)) if self.greeting.url else None
            self.error = None
            self.settled.set()
            if self.tunnel:
                running = asyncio.ensure_future(self.tunnel.run())
                while not (running.done() or self._closing.is_set()):
                    await asyncio.wait([running], timeout=0.1)
                self.settled.clear()
        finally:
            if not writer.transport.is_closing():
                writer.transport.abort()
            await asyncio.wait([complaints], timeout=2.0)

    async def _greeting(
        self, process: subprocess.Popen[bytes], reader: asyncio.StreamReader, complaints: asyncio.Future[bytes]
    ) -> Greeting:
        place = self.shell.destination or "this machine"
        try:
            async with asyncio.timeout(_START_SECONDS):
                await reader.readuntil(GREETING)
                return Greeting(**json.loads(await reader.readline()))
        except (EOFError, TimeoutError, asyncio.LimitOverrunError):
            await asyncio.wait([complaints], timeout=2.0)
        said = (
            " ".join(complaints.result().decode(errors="replace").strip().splitlines()[-2:])
            if complaints.done()
            else ""
        )
        with suppress(subprocess.TimeoutExpired):
            process.wait(2.0)
        if self.shell.destination and process.returncode in (None, _SSH_FAILED):
            raise OutageError(f"cannot reach {place}: {said or 'the connection broke off'}")
        fix = "If the nodes can reach the broker without a relay, set broker_url in the site file."
        raise RelayError(f"cannot start a relay on {place}: {said or 'it said nothing'}", fix=fix)


async def _connect(target: str) -> Ends:
    """Through this machine's HTTP proxy, if it has one for that address."""
    url = urlsplit(target)
    host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
    named = urllib.request.getproxies_environment().get(url.scheme)
    if not named or host in ("127.0.0.1", "localhost", "::1") or urllib.request.proxy_bypass(host):
        return await asyncio.open_connection(host, port)
    proxy = urlsplit(named if "://" in named else f"http://{named}")
    place = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    request = f"CONNECT {place} HTTP/1.1\r\nHost: {place}\r\n"
    if proxy.username:
        secret = base64.b64encode(unquote(f"{proxy.username}:{proxy.password or ''}").encode()).decode()
        request += f"Proxy-Authorization: Basic {secret}\r\n"
    reader, writer = await asyncio.open_connection(proxy.hostname, proxy.port or 80)
    writer.write(f"{request}\r\n".encode())
    with suppress(EOFError, asyncio.LimitOverrunError):
        if (await reader.readuntil(b"\r\n\r\n")).split()[1:2] == [b"200"]:
            return reader, writer
    writer.close()
    raise ConnectionError("the proxy refused")
