"""The ways by which a site's pilots reach the broker: directly, or through relays on its gateways."""

import json
import random
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import urlsplit

from towline_core.site import SiteSpec
from towline_sites.adapter import Adapter, OutageError
from towline_sites.gateway import Gateway, HasGateways
from towline_sites.onward import Onward
from towline_sites.relay import Greeting, Relay
from towline_sites.script import errand_script
from towline_sites.shell import Shell
from towline_sites.shell.words import word
from towline_wire.brokers import split_urls

_SETTLING_SECONDS = 120.0
_MOST_NODES_NAMED = 8


@dataclass(frozen=True)
class Address:
    url: str  # several, with commas, if several brokers serve
    pin: str | None


class Home(Protocol):
    """The broker, as whoever drives a site knows it."""

    @property
    def identity(self) -> str: ...

    @property
    def is_here(self) -> bool: ...

    @property
    def zipapp(self) -> Callable[[], bytes]: ...

    def direct(self, spec: SiteSpec, route: str | None) -> Address:
        """For nodes that get no relay. `route` is this machine's address as they reach it, if that is known."""

    def public(self) -> Address | None:
        """What nodes anywhere may try before their relay."""

    def gate(self) -> Address:
        """Where a relay's connections go from this machine."""


@dataclass(frozen=True)
class Link:
    """How a site's relay stands, in seconds."""

    silent_for: float
    steady_for: float  # how long it had been up without a break, when it was last heard


class Ways:
    def __init__(self, spec: SiteSpec, adapter: Adapter, home: Home, folder: Path) -> None:
        self._spec, self._adapter, self._home = spec, adapter, home
        self.gateways = adapter.gateways() if isinstance(adapter, HasGateways) else []
        is_apart = not home.is_here or any(gateway.shell.destination for gateway in self.gateways)
        self._is_relayed = bool(self.gateways) and is_apart and _may_name_relay(spec.broker_url)
        self._relays: list[Relay] = []
        self._memory = folder / "relays.json"  # queued jobs hold their relay's address, so it must stay the same
        self._remembering = threading.Lock()

    def check(self) -> None:
        if not self._is_relayed:
            self._direct()

    def keep_open(self) -> None:
        if self._relays or not self._is_relayed:
            return
        gate = self._home.gate()
        onward = partial(Onward, gate.url, gate.pin)
        self._remember()
        self._relays = [
            Relay(gateway.shell, partial(self._relay_script, gateway, gate), onward, partial(self._note_port, gateway))
            for gateway in self.gateways
        ]

    def close(self, *, for_good: bool) -> None:
        for relay in self._relays:
            relay.close()
        self._relays = []
        if for_good:
            with self._remembering:
                self._memory.unlink(missing_ok=True)

    def steady_since(self) -> float:
        """When a relay last came up, or came back from a silence."""
        return max((tunnel.steady_since for relay in self._relays if (tunnel := relay.tunnel)), default=0.0)

    def linked_shells(self) -> list[Shell]:
        return [relay.shell for relay in self._relays if relay.tunnel]

    def link(self) -> Link | None:
        """None while no relay is up. One host of many that is down counts as a dead node, not as a cut."""
        tunnels = [tunnel for relay in self._relays if (tunnel := relay.tunnel)]
        if not tunnels:
            return None
        heard_at = max(tunnel.heard_at for tunnel in tunnels)
        return Link(time.monotonic() - heard_at, heard_at - min(tunnel.steady_since for tunnel in tunnels))

    def pilot_args(self) -> list[str]:
        """Raises `SiteError` if there is no way at present."""
        greetings = self._greetings()
        if not greetings and (self._spec.broker_url or not self._is_relayed):
            return _direct_args(self._direct())
        public = None if self._spec.broker_url else self._home.public()
        if not greetings and public:
            return _direct_args(public)
        if not greetings:
            raise self._relays[0].error or OutageError("the relay has not come up yet")
        pin = self._home.gate().pin
        # A pilot has one pin for all its ways.
        args = [f"--url={public.url}"] if public and (public.pin == pin or public.url.startswith("http:")) else []
        args += dict.fromkeys(f"--relay-url={greeting.url}" for greeting in greetings)
        return [*args, f"--relay-file={greetings[0].note}", *([f"--pin={pin}"] if pin else [])]

    def _direct(self) -> Address:
        return self._home.direct(self._spec, self._adapter.route())

    def _greetings(self) -> list[Greeting]:
        self.keep_open()
        deadline = time.monotonic() + _SETTLING_SECONDS
        for relay in self._relays:
            relay.settled.wait(deadline - time.monotonic())
        return [relay.greeting for relay in self._relays if relay.greeting and relay.tunnel]

    def _relay_script(self, gateway: Gateway, gate: Address) -> str:
        memory = self._remember()
        had = memory["ports"].get(gateway.shell.destination or "")
        scheme = gate.url.partition(":")[0]
        args = [f"--scheme={scheme}", f"--note={memory['note']}", *(["--wait"] if had else [])]
        if self._spec.broker_url:
            named = urlsplit(self._spec.broker_url)
            args += [f"--host={named.hostname}", f"--port={named.port or 443}"]
        else:
            nodes = list(dict.fromkeys(gateway.nodes()))[:_MOST_NODES_NAMED]
            args += [f"--port={had or memory['port']}", *(f"--node={node}" for node in nodes)]
        return errand_script(self._spec, self._home.zipapp(), " ".join(map(word, ["relay", *args])))

    def _note_port(self, gateway: Gateway, greeting: Greeting) -> None:
        if greeting.url:
            self._remember({gateway.shell.destination or "": urlsplit(greeting.url).port})

    def _remember(self, ports: dict[str, int | None] | None = None) -> dict[str, Any]:
        with self._remembering:
            # Below the ports that Linux gives to outgoing connections, one of which could take it during a cut.
            memory: dict[str, Any] = {"note": secrets.token_hex(8), "port": random.randrange(20000, 32000), "ports": {}}
            with suppress(OSError, ValueError):
                memory = json.loads(self._memory.read_text())
            memory["ports"] |= ports or {}
            with suppress(OSError):
                self._memory.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                self._memory.write_text(json.dumps(memory))
            return memory


def _may_name_relay(broker_url: str | None) -> bool:
    """Several URLs are brokers' own, and a relay must not take the port of one that is down."""
    return broker_url is None or (broker_url.startswith("https:") and len(split_urls(broker_url)) == 1)


def _direct_args(address: Address) -> list[str]:
    return [f"--url={address.url}", *([f"--pin={address.pin}"] if address.pin else [])]
