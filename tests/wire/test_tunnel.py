import asyncio
import os
import socket

from towline_wire.tunnel import Tunnel

SIZE = 5 << 20  # more than a connection may have under way


async def pair():
    return [await asyncio.open_connection(sock=end) for end in socket.socketpair()]


class Tunnels:
    def __init__(self, near, far):
        self.accepted = asyncio.Queue()
        self.line = far[1]
        self._near, self._far = Tunnel(near), Tunnel(far, self._onward)
        self.running = asyncio.gather(self._near.run(), self._far.run())

    async def _onward(self):
        ours, theirs = await pair()
        self.accepted.put_nowait(theirs)
        return ours

    async def connect(self):
        """The client's ends and the server's."""
        client, ours = await pair()
        self._near.accept(*ours)
        return client, await self.accepted.get()


def test_a_connection_that_nobody_reads_holds_up_no_other_and_loses_nothing():
    async def scenario():
        tunnels, data = Tunnels(*await pair()), os.urandom(SIZE)
        (stuck, unread), (client, server) = await tunnels.connect(), await tunnels.connect()
        stuck[1].write(data)
        server[1].write(data)
        server[1].close()
        assert await client[0].read() == data
        assert await unread[0].readexactly(SIZE) == data
        tunnels.line.close()
        await tunnels.running

    asyncio.run(scenario())


def test_a_cut_ends_both_sides_and_every_connection():
    async def scenario():
        tunnels = Tunnels(*await pair())
        client, server = await tunnels.connect()
        tunnels.line.close()
        await tunnels.running
        assert (await client[0].read(), await server[0].read()) == (b"", b"")

    asyncio.run(scenario())
