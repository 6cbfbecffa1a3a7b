"""Do in this process what another has told of."""

from collections.abc import Callable
from functools import partial
from typing import Any

from towline_broker.broker import Broker
from towline_broker.pilots import health, peeks
from towline_broker.pilots.membership import refresh_offers
from towline_broker.store.writer import Tx
from towline_wire.sync import PARK_SECONDS

# These describe a state rather than ask for a deed, so they also count for a process that starts later.
LASTING = frozenset({"parked", "link"})


class Replayer:
    def __init__(self, broker: Broker) -> None:
        self.listeners: dict[str, Callable[[Any], None]] = {}  # by topic; they are called on the event loop
        self._broker = broker

    def drop_caches(self, tx: Tx, items: list[Any]) -> None:
        """Before anything else of a notice, which may need what they held."""
        broker = self._broker
        for topic, detail in items:
            match topic:
                case "catalog":
                    broker.catalog.clear()
                case "group":
                    broker.catalog.forget_groups([detail])
                case "sites":
                    broker.sites.forget()
                case "forecasts":
                    broker.forecasts.forget()
                case "offers":
                    refresh_offers(tx, broker, detail)

    def replay(self, tx: Tx, items: list[Any]) -> None:
        broker, pool = self._broker, self._broker.pool
        for topic, detail in items:
            match topic:
                case "wake":
                    broker.wake(tx, [detail])
                case "signal":
                    broker.signal(tx, getattr(broker, detail))
                case "attended":
                    pool.attended[detail] = pool.clock
                case "link":
                    pool.links[detail[0]] = (detail[1], detail[2])
                case "parked" if session := pool.sessions.get(detail):
                    session.parked_elsewhere = pool.clock + PARK_SECONDS
                case "glimpse" if session := pool.sessions.get(detail[0]):
                    peeks.hand_over(session, detail[1])
                # Its teller has already queued the tasks that these call in doubt.
                case "success" if session := pool.sessions.get(detail[0]):
                    health.weigh_success(pool, session, detail[1], detail[2], detail[3], tx.now)
                case "failure" if session := pool.sessions.get(detail[0]):
                    health.weigh_failure(pool, session, detail[1], detail[2], tx.now)
                case _ if listener := self.listeners.get(topic):
                    broker.call_on_loop(partial(listener, detail))
