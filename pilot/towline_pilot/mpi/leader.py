"""The first member of a gang: it waits for the others, runs the launcher, and tells them when the world is over."""

from __future__ import annotations

import asyncio
import socket
import sys
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from towline_pilot.mpi.addresses import LOOPBACK
from towline_pilot.mpi.launcher import Launch, Launcher, OnFailure
from towline_pilot.mpi.link import Link, Message
from towline_pilot.mpi.meeting import listen
from towline_pilot.mpi.node import Node
from towline_pilot.mpi.plan import BrokenGangError, WorldError

T = TypeVar("T")

# A batch system signals a node's processes one by one, so a rank may die just before its member does.
_EVICTION_SKEW_SECONDS = 0.2
_CANNOT_START = 127


class Leader:
    def __init__(self, node: Node, open_launcher: Callable[[Node, OnFailure], Launcher]) -> None:
        self._node, self._gang = node, node.plan["gang"]
        self._launcher = open_launcher(node, lambda status, words: self._on_failure(0, status, words))
        self._links: dict[int, Link] = {}
        self._listeners: list[asyncio.Future[None]] = []
        self._answers: asyncio.Queue[int] = asyncio.Queue()  # places, as they arrive and as they answer
        loop = asyncio.get_running_loop()
        self._lost: asyncio.Future[int] = loop.create_future()
        self._failure: asyncio.Future[tuple[int, str]] = loop.create_future()

    async def run(self) -> int:
        """Gives the world's exit status."""
        try:
            await self._gather()
            status = await self._run_world()
            if status:
                await asyncio.sleep(_EVICTION_SKEW_SECONDS)
            # Only a member that answers was still there, and so was not the cause of a failure.
            await self._tell_all(
                {"order": "over", "status": status if status == self._node.plan["shared_status"] else 0}
            )
            return status
        finally:
            for link in self._links.values():
                link.close()

    async def _gather(self) -> None:
        if len(self._gang["ranks"]) > 1:
            server = await listen(self._gang, self._on_arrival)
            await self._hear_from_all()
            server.close()

    async def _run_world(self) -> int:
        try:
            choice = await self._unless_broken(self._launcher.choose())
        except WorldError as error:
            print(f"towline: {error}", file=sys.stderr)
            return _CANNOT_START
        others = [link for _, link in sorted(self._links.items())]
        shared_machine = len({socket.gethostname(), *(link.greeting["machine"] for link in others)}) <= len(others)
        self._launcher.prepare(choice, shared_machine=shared_machine)
        await self._tell_all({"order": "prepare", "choice": choice, "shared_machine": shared_machine})
        controls = [self._node.plan["control"], *(link.greeting["control"] for link in others)]
        launch = self._launcher.launch(controls, others[0].own_address if others else LOOPBACK, self._ask_for_daemon)
        status = await self._unless_broken(self._await_world(launch))
        if status and launch.advice:
            print(f"towline: {launch.advice}", file=sys.stderr)
        return status

    async def _await_world(self, launch: Launch) -> int:
        """The first failure gives the status, since a launcher mixes in those of the ranks that it kills."""
        launcher = self._node.launch(launch.command)
        await _either(launcher, self._failure)
        if not self._failure.done():
            return launcher.result()
        status, words = self._failure.result()
        await asyncio.wait([launcher], timeout=launch.patience)
        print(f"towline: {words}", file=sys.stderr)
        return status

    def _ask_for_daemon(self, place: int, command: str) -> None:
        self._links[place].send({"order": "daemon", "command": command})

    def _on_arrival(self, link: Link) -> None:
        place = link.greeting["place"]
        self._links[place] = link
        self._listeners.append(asyncio.ensure_future(self._listen_to(place, link)))
        self._answers.put_nowait(place)

    async def _listen_to(self, place: int, link: Link) -> None:
        message: Message = {}
        try:
            while message.get("done") != "over":
                message = await link.receive()
                if "done" in message:
                    self._answers.put_nowait(place)
                else:
                    self._on_failure(place, message["status"], message["words"])
        except EOFError:
            if not self._lost.done():
                self._lost.set_result(place)

    def _on_failure(self, place: int, status: int, words: str) -> None:
        if not self._failure.done():
            self._failure.set_result((status, f"on {self._gang['hosts'][place]}, {words}"))

    async def _tell_all(self, message: Message) -> None:
        for link in self._links.values():
            link.send(message)
        await self._hear_from_all()

    async def _hear_from_all(self) -> None:
        for _ in self._gang["ranks"][1:]:
            await self._unless_broken(self._answers.get())

    async def _unless_broken(self, work: Awaitable[T]) -> T:
        task = asyncio.ensure_future(work)
        await _either(task, self._lost)
        if self._lost.done():
            task.cancel()
            raise BrokenGangError(f"its member on {self._gang['hosts'][self._lost.result()]} has gone")
        return task.result()


async def _either(*futures: asyncio.Future[Any]) -> None:
    await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)
