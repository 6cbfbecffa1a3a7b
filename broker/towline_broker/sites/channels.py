"""How a driver's calls reach a site's outpost: on a thread here, or through a site agent that asks for them."""

import asyncio
import secrets
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

import msgspec

from towline_broker.broker import Signal, wait_for
from towline_sites.adapter import OutageError
from towline_sites.calls import Answer, Call, pack_call, unpack_answer
from towline_sites.outpost import Outpost
from towline_wire.sync import PARK_SECONDS

P = ParamSpec("P")
T = TypeVar("T")

# An agent that is there asks again at once, so this only has to cover a lost request.
_ABSENT_SECONDS = 15.0


class Channel(Protocol):
    async def call(self, method: Callable[Concatenate[Outpost, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """One at a time."""

    def close(self) -> None: ...


class ThreadChannel:
    """A thread for each site, so that one that hangs stalls no other."""

    def __init__(self, open_outpost: Callable[[], Outpost]) -> None:
        self._open_outpost = open_outpost
        self._outpost: Outpost | None = None
        self._thread = ThreadPoolExecutor(1)

    async def call(self, method: Callable[Concatenate[Outpost, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        def run() -> T:
            self._outpost = self._outpost or self._open_outpost()
            return method(self._outpost, *args, **kwargs)

        return await asyncio.get_running_loop().run_in_executor(self._thread, run)

    def close(self) -> None:
        self._thread.submit(lambda: self._outpost.close() if self._outpost else None)
        self._thread.shutdown(wait=False)


def absent_agent(site: str, *, uncertain: bool = False) -> OutageError:
    fix = "Start it again with `towline site agent`."
    return OutageError(f"the agent of site {site} is not running", fix=fix, uncertain=uncertain)


class AgentChannel:
    """The agent dials out. It keeps asking while it works on a call, which is how we know that it is alive.

    Its requests may come to other processes than the driver's. Each has a copy of this, and they `tell` and `hear`.
    """

    def __init__(self, tell: Callable[[str, Any], None]) -> None:
        self.name = ""  # the site's, for whoever calls
        self._tell = tell
        self._call: Call | None = None
        self._answer: Answer | None = None
        self._is_taken = self._is_closed = False
        self._asking = 0
        self._heard_at = asyncio.get_running_loop().time()
        self._changed = Signal()

    @property
    def is_connected(self) -> bool:
        is_recent = asyncio.get_running_loop().time() - self._heard_at < _ABSENT_SECONDS
        return not self._is_closed and (self._asking > 0 or is_recent)

    async def call(self, method: Callable[Concatenate[Outpost, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        self._call, self._answer, self._is_taken = pack_call(secrets.token_hex(8), method, args), None, False
        self._changed.fire()
        try:
            while self._answer is None:
                if not self.is_connected:
                    raise absent_agent(self.name, uncertain=self._is_taken)
                self._tell("call", msgspec.to_builtins(self._call))  # again, for a broker that has just started
                await wait_for(self._changed.next, 1.0)
        finally:
            self._call = None
            self._tell("call", None)
        answer: T = unpack_answer(method, self._answer)
        return answer

    async def next_call(self, latest: str | None) -> Call | None:
        """Waits a while for one other than `latest`, which the agent has. So one that got lost is given again."""
        self._asking += 1
        self._tell("heard", PARK_SECONDS)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(PARK_SECONDS):
                    while not self._is_closed:
                        if self._call and self._call.id != latest:
                            self._is_taken = True
                            self._tell("taken", self._call.id)
                            return self._call
                        await self._changed.next.wait()
            return None
        finally:
            self._asking -= 1
            self._heard_at = asyncio.get_running_loop().time()
            self._tell("heard", 0.0)

    def take_answer(self, answer: Answer) -> None:
        plain = msgspec.to_builtins(answer)
        self._tell("answer", plain)
        self.hear("answer", plain)

    def hear(self, what: str, detail: Any) -> None:
        match what:
            case "call":
                self._call = msgspec.convert(detail, Call | None)
            case "heard":  # and it may wait there for so many seconds
                self._heard_at = asyncio.get_running_loop().time() + detail
            case "taken" if self._call and self._call.id == detail:
                self._is_taken = True
            case "answer" if self._call and self._call.id == detail["id"]:
                self._answer = msgspec.convert(detail, Answer)
            case _:
                return
        if what in ("call", "answer"):
            self._changed.fire()

    def close(self) -> None:
        self._is_closed = True
        self._changed.fire()
