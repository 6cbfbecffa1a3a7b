"""Syncs that wait together become one job of the store, and so share its statements."""

import asyncio
import logging
import time
from collections.abc import Sequence

from towline_broker.accounts import Caller
from towline_broker.broker import Broker
from towline_broker.monitoring import measures
from towline_broker.pilots.sync import Answer, Call, sync_together
from towline_broker.store.room import StoreError
from towline_wire.sync import SyncReply, SyncRequest

# Batches start this far apart, so that they grow in a large pool. A small pool's syncs never wait.
_PAUSE_PER_PILOT, _SHORTEST_PAUSE, _LONGEST_PAUSE = 20e-6, 0.001, 0.04
# Of one batch, in tasks that it reports on, since no other job is served meanwhile.
_MOST_WEIGHT, _WEIGHT_OF_A_SYNC = 4000, 10

log = logging.getLogger(__name__)


class SyncDesk:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._waiting: dict[asyncio.Future[SyncReply], Call] = {}
        self._serving: asyncio.Task[None] | None = None
        self._began = 0.0

    def sync(self, caller: Caller, request: SyncRequest) -> asyncio.Future[SyncReply]:
        loop = asyncio.get_running_loop()
        reply: asyncio.Future[SyncReply] = loop.create_future()
        reply.add_done_callback(measures.syncs.stopwatch())
        self._waiting[reply] = Call(caller, request)
        self._serving = self._serving or loop.create_task(self._serve())
        return reply

    async def _serve(self) -> None:
        is_behind = False
        while self._waiting:
            spacing = min(_LONGEST_PAUSE, _PAUSE_PER_PILOT * len(self._broker.pool.sessions))
            if not is_behind and (pause := min(spacing, self._began + spacing - time.monotonic())) > _SHORTEST_PAUSE:
                await asyncio.sleep(pause)
            self._began, batch = time.monotonic(), self._next_batch()
            is_behind = bool(self._waiting)
            for reply, answer in zip(batch, await self._answers(list(batch.values())), strict=True):
                if reply.done():
                    continue
                if isinstance(answer, Exception):
                    reply.set_exception(answer)
                else:
                    reply.set_result(answer)
        self._serving = None

    def _next_batch(self) -> dict[asyncio.Future[SyncReply], Call]:
        """With at most one sync of each pilot. A repeat must see what the first has done."""
        by_pilot: dict[str, asyncio.Future[SyncReply]] = {}
        weight = 0
        for reply, (_, request) in self._waiting.items():
            by_pilot.setdefault(request["pilot"], reply)
            weight += _WEIGHT_OF_A_SYNC + len(request["started"]) + len(request["ended"])
            if weight >= _MOST_WEIGHT:
                break
        return {reply: self._waiting.pop(reply) for reply in by_pilot.values()}

    async def _answers(self, calls: list[Call]) -> Sequence[Answer | Exception]:
        try:
            return await self._broker.store.run(sync_together, self._broker, calls)
        except Exception as error:
            if isinstance(error, StoreError) or len(calls) == 1:
                return [error] * len(calls)
            log.exception("a batch of syncs failed, and its halves are tried apart")
        half = len(calls) // 2
        return [*await self._answers(calls[:half]), *await self._answers(calls[half:])]
