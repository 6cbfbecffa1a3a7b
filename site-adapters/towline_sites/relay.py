"""Our end of a relay: start it on a gateway, keep it up, and pass its connections on to the broker."""

import asyncio
import json
import subprocess
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from towline_sites.adapter import OutageError, RelayError, SiteError
from towline_sites.onward import Onward
from towline_sites.shell import Shell
from towline_sites.shell.local import kill
from towline_sites.shell.ssh import SSH_FAILED
from towline_wire.tunnel import GREETING, Tunnel, pipe_reader, pipe_writer

_START_SECONDS = 90.0
_LONGEST_PAUSE = 5.0


@dataclass(frozen=True)
class Greeting:
    url: str | None  # None: the address that it was given is not that gateway's to take
    note: str | None  # the file there that holds its current URL


class Relay:
    """It runs on a thread of its own, from its creation until `close`."""

    def __init__(
        self, shell: Shell, script: Callable[[], str], onward: Callable[[], Onward], on_up: Callable[[Greeting], None]
    ) -> None:
        self.greeting: Greeting | None = None  # the latest
        self.tunnel: Tunnel | None = None  # while it is up
        self.error: SiteError | None = None  # why the latest start failed
        self.settled = threading.Event()  # clear while a first start, or one after a cut, is under way
        self.shell, self._script, self._onward, self._on_up = shell, script, onward, on_up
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
            onward = self._onward()
            self.tunnel = Tunnel((reader, writer), onward.connect) if self.greeting.url else None
            self.error = None
            self.settled.set()
            if self.tunnel:
                running = asyncio.ensure_future(self.tunnel.run())
                watching = asyncio.ensure_future(onward.keep_watch())
                while not (running.done() or self._closing.is_set()):
                    await asyncio.wait([running], timeout=0.1)
                watching.cancel()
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
        if self.shell.destination and process.returncode in (None, SSH_FAILED):
            raise OutageError(f"cannot reach {place}: {said or 'the connection broke off'}")
        fix = "If the nodes can reach the broker without a relay, set broker_url in the site file."
        raise RelayError(f"cannot start a relay on {place}: {said or 'it said nothing'}", fix=fix)
