"""A site agent: it drives one site from wherever the login works, and dials out to the broker for what to do."""

import queue
import socket
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from towline._api import Api
from towline._failures import combined
from towline._forecasts import ForecastSender, forecast_file, with_forecast
from towline_core.errors import AccessError, InputError, TowlineError, UnreachableError
from towline_core.site import SiteSpec
from towline_pilot.zipapp import build_zipapp
from towline_sites.calls import Answer, Call, carry_out
from towline_sites.outpost import Order, Outpost
from towline_sites.ways import Address
from towline_wire.brokers import is_loopback, split_urls
from towline_wire.sync import PARK_SECONDS
from towline_wire.tls import client_context, fingerprint

_RETRY_SECONDS = 2.0
_GATE_SECONDS = 10.0
_FORECAST_SECONDS = 1.0


class _Home:
    is_here = False

    def __init__(self, api: Api) -> None:
        self.identity = str(api.get("me")["broker"])
        self.zipapp = cache(build_zipapp)
        self.ask_for_gates: Callable[[], Address] | None = None
        self._login = Address(api.login.url, api.login.pin)
        self._is_on_loopback = all(map(is_loopback, api.login.urls))
        self.gate = cache(self._find_gate)

    def direct(self, spec: SiteSpec, route: str | None) -> Address:
        if spec.broker_url:
            return Address(spec.broker_url, self._login.pin if spec.broker_url.startswith("https:") else None)
        if self._is_on_loopback and route != "127.0.0.1":
            cause = f"the nodes of site {spec.name} cannot reach the broker at {self._login.url}"
            raise InputError(cause, fix="Set broker_url in the site file.")
        return self._login if route == "127.0.0.1" else _from_afar(self._login)

    def public(self) -> Address | None:
        return None if self._is_on_loopback else _from_afar(self.gate())

    def _find_gate(self) -> Address:
        """Under a relay's name a certificate can only be pinned, and plain HTTP is a last resort."""
        if self._login.pin:
            return self._login
        if self._login.url.startswith("https:"):
            return _pinned(self._login) or self._login
        return (self._is_on_loopback and self.ask_for_gates and _pinned(self.ask_for_gates())) or self._login


def _from_afar(address: Address) -> Address:
    """On a node, a loopback URL would lead to the node itself."""
    return replace(address, url=",".join(url for url in split_urls(address.url) if not is_loopback(url)))


def _pinned(address: Address) -> Address | None:
    """With the pin of its certificate, if it answers here and can be trusted."""
    for url in map(urlsplit, split_urls(address.url)):
        with suppress(OSError), socket.create_connection((url.hostname, url.port or 443), timeout=10) as plain:
            secure: ssl.SSLSocket = client_context(address.pin).wrap_socket(plain, server_hostname=url.hostname)
            with secure:
                return replace(address, pin=fingerprint(secure.getpeercert(binary_form=True) or b""))
    return None


class Agent:
    def __init__(self, api: Api, spec: SiteSpec, folder: Path, say: Callable[[str], None]) -> None:
        """Checks the site, and registers it."""
        home = _Home(api)
        self._outpost = Outpost(spec, folder / home.identity / spec.name, home)
        self.sudo_rule = self._outpost.check()
        token = api.call("POST", "site-agents", {"site": with_forecast(spec), "sudo_rule": self.sudo_rule})
        self._api = Api(replace(api.login, token=token), timeout=2 * PARK_SECONDS)
        home.ask_for_gates = self._ask_for_gates
        self._say = say
        self._forecast = forecast_file(spec)
        self._calls: queue.SimpleQueue[Call] = queue.SimpleQueue()
        self._trouble: str | None = None

    def serve(self) -> None:
        """Until the broker turns it away. It goes on asking while a call is carried out, to show that it is alive."""
        threading.Thread(target=self._work, daemon=True).start()
        if self._forecast:
            sender = ForecastSender(self._forecast, "agent/forecast", self._say)
            threading.Thread(target=self._send_forecasts, args=[sender], daemon=True).start()
        latest, is_cut_off = None, False
        while True:
            try:
                message = self._api.get("agent/call", latest=latest)
            except AccessError:
                raise
            except TowlineError as error:
                if not is_cut_off:
                    self._say(f"{error.cause}; trying on")
                is_cut_off = True
                time.sleep(_RETRY_SECONDS)
                continue
            if is_cut_off:
                self._say("the broker is back")
            is_cut_off = False
            if message:
                call = msgspec.convert(message, Call)
                latest = call.id
                self._calls.put(call)
            else:
                time.sleep(0.1)  # a broker that is closing answers at once

    def leave(self) -> int:
        """Gives the number of allocations that are left, as far as the broker can be asked."""
        self._outpost.close()
        with suppress(TowlineError):
            return int(Api(self._api.login, timeout=5.0).call("DELETE", "agent/token"))
        return 0

    def _ask_for_gates(self) -> Address:
        """Each broker opens its own."""
        gates, failures = [], []
        for url in self._api.login.urls:
            with closing(Api(replace(self._api.login, url=url), timeout=_GATE_SECONDS)) as api:
                try:
                    gates.append(Address(*api.get("agent/gate")))
                except UnreachableError as error:
                    failures.append(error)
        if not gates:
            raise combined(failures)
        return replace(gates[0], url=",".join(gate.url for gate in gates))

    def _send_forecasts(self, sender: ForecastSender) -> None:
        while True:
            sender.tend(self._api)
            time.sleep(_FORECAST_SECONDS)

    def _work(self) -> None:
        while True:
            call = self._calls.get()
            # A newer call means that the broker has given this one up, and may have forgotten its allocation.
            if self._calls.empty():
                answer = carry_out(self._outpost, call)
                self._report(call, answer)
                self._send(answer)

    def _send(self, answer: Answer) -> None:
        while self._calls.empty():
            try:
                self._api.call("POST", "agent/answer", msgspec.to_builtins(answer))
                return
            except AccessError:
                return
            except TowlineError:
                time.sleep(_RETRY_SECONDS)

    def _report(self, call: Call, answer: Answer) -> None:
        if answer.failure and answer.failure.cause != self._trouble:
            self._trouble = answer.failure.cause
            self._say(answer.failure.cause)
        elif call.method == "submit" and not answer.failure:
            self._trouble = None
            self._say(f"queued job {answer.result}: {msgspec.convert(call.args[0], Order).shape.describe()}")
