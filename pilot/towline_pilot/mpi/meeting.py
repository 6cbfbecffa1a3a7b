"""How members find their leader. They may arrive many minutes apart, and the broker cannot know of a free port."""

from __future__ import annotations

import asyncio
import contextlib
import hashlib
import os
import time
from collections.abc import Callable

from towline_pilot.mpi.addresses import LOOPBACK, leader_addresses, on_loopback
from towline_pilot.mpi.link import LONGEST_MESSAGE, Link, Message
from towline_pilot.mpi.plan import WorldError
from towline_wire.gang import Gang

_PORTS = range(20_000, 32_000)  # below those that Linux hands out by itself
_CANDIDATES = 4
_CONNECT_SECONDS = 3.0
_GREETING_SECONDS = 30.0
_LONGEST_PAUSE_SECONDS = 1.0


def ports(secret: str) -> list[int]:
    digests = (hashlib.sha256(f"port {number} {secret}".encode()).digest() for number in range(_CANDIDATES))
    return [_PORTS[int.from_bytes(digest, "big") % len(_PORTS)] for digest in digests]


async def listen(gang: Gang, on_arrival: Callable[[Link], None]) -> asyncio.AbstractServer:
    async def admit(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        link = Link(reader, writer, leading=True)
        if await _greeted(link, gang, {}):
            on_arrival(link)

    address = LOOPBACK if on_loopback(gang) else "0.0.0.0"
    for port in ports(gang["secret"]):
        with contextlib.suppress(OSError):
            return await asyncio.start_server(admit, address, port, limit=LONGEST_MESSAGE, backlog=1024)
    raise WorldError(f"{gang['hosts'][0]} can listen on none of the ports {ports(gang['secret'])}. Run the task again.")


async def join(gang: Gang, greeting: Message, patience: float) -> Link:
    """Try all the leader's addresses at once, so that one that is filtered delays nothing."""
    addresses = leader_addresses(gang)
    troubles: dict[str, str] = {}  # the addresses at which no host answered last time, and why
    answered_at = time.monotonic()
    one_greeting = asyncio.Lock()  # the leader must not meet this member twice

    async def call(address: str) -> Link:
        nonlocal answered_at
        pause = 0.02
        while True:
            for port in ports(gang["secret"]):
                try:
                    link = await _connect(address, port)
                except (OSError, asyncio.TimeoutError) as error:
                    number = getattr(error, "errno", None)
                    troubles[address] = os.strerror(number) if number else "no answer"
                    continue
                troubles.pop(address, None)
                if link:
                    await one_greeting.acquire()
                    if await _greeted(link, gang, greeting):
                        return link
                    one_greeting.release()
                answered_at = time.monotonic()
            await asyncio.sleep(pause)
            pause = min(1.3 * pause, _LONGEST_PAUSE_SECONDS)

    calls = [asyncio.ensure_future(call(address)) for address in addresses]
    try:
        while len(troubles) < len(set(addresses)) or time.monotonic() - answered_at < patience:
            done, _ = await asyncio.wait(calls, timeout=_LONGEST_PAUSE_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            if done:
                return done.pop().result()
    finally:
        for each in calls:
            each.cancel()
    tried = ", ".join(f"{address} ({trouble})" for address, trouble in troubles.items())
    raise WorldError(
        f"{gang['hosts'][gang['place']]} could not reach {gang['hosts'][0]} for {patience:g} seconds, at {tried}. "
        "MPI needs the nodes of an allocation to reach each other on any TCP port: check their firewalls and routes."
    )


async def _connect(address: str, port: int) -> Link | None:
    """None if the host refuses: it is there, and its member has yet to start."""
    try:
        opening = asyncio.open_connection(address, port, limit=LONGEST_MESSAGE)
        return Link(*await asyncio.wait_for(opening, _CONNECT_SECONDS), leading=False)
    except ConnectionError:
        return None


async def _greeted(link: Link, gang: Gang, greeting: Message) -> bool:
    try:
        await asyncio.wait_for(link.greet(gang["secret"], greeting), _GREETING_SECONDS)
    except (EOFError, asyncio.TimeoutError):
        link.close()
        return False
    return True
