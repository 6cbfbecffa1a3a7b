"""Have a new site checked where it will be driven: a broker's machine may lack a worker's commands and logins."""

import asyncio
import secrets
from typing import Any

from towline_broker.sites.driver import SiteDrivers
from towline_core.errors import InputError, TowlineError
from towline_core.site import SiteSpec

_PATIENCE_SECONDS = 90.0
_REPEAT_SECONDS = 2.0


class Checks:
    def __init__(self, drivers: SiteDrivers) -> None:
        self._drivers = drivers
        self._broker = drivers.broker
        self._awaited: dict[str, asyncio.Future[dict[str, Any]]] = {}
        self._running: dict[str, asyncio.Task[None]] = {}

    async def ask(self, spec: SiteSpec) -> str | None:
        name = secrets.token_hex(8)
        awaited = self._awaited[name] = asyncio.get_running_loop().create_future()
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                while not awaited.done():  # the duty may be between two workers
                    self._broker.tell_soon("check", (name, spec.to_dict()))
                    await asyncio.wait([awaited], timeout=_REPEAT_SECONDS)
        except TimeoutError:
            raise TowlineError(f"no worker has checked site {spec.name}", fix="See the workers' logs.") from None
        finally:
            del self._awaited[name]
        outcome = awaited.result()
        if "cause" in outcome:
            raise (InputError if outcome["is_input"] else TowlineError)(outcome["cause"], fix=outcome["fix"])
        rule: str | None = outcome["rule"]
        return rule

    def begin(self, name: str, spec: dict[str, Any]) -> None:
        if name not in self._running:
            self._running[name] = asyncio.create_task(self._check(name, spec))
            self._running[name].add_done_callback(lambda task: self._running.pop(name))

    def hear_outcome(self, name: str, outcome: dict[str, Any]) -> None:
        if (awaited := self._awaited.get(name)) and not awaited.done():
            awaited.set_result(outcome)

    async def _check(self, name: str, spec: dict[str, Any]) -> None:
        outcome: dict[str, Any]
        try:
            outcome = {"rule": await self._drivers.check_here(SiteSpec.from_dict(spec))}
        except TowlineError as error:
            outcome = {"cause": error.cause, "fix": error.fix, "is_input": isinstance(error, InputError)}
        self._broker.tell_soon("checked", (name, outcome))
