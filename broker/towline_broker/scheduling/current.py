"""The queue as granting, provisioning and `why` must all see it."""

from collections.abc import Collection

from towline_broker.broker import Broker
from towline_broker.lifetimes.learning import steer_queue
from towline_broker.scheduling.demand import Queue, load_queue
from towline_broker.scheduling.pool import Session
from towline_broker.store.writer import Tx
from towline_broker.timetable.following import follow_plan


def current_queue(tx: Tx, broker: Broker, syncing: Collection[Session] = ()) -> Queue:
    queue = load_queue(tx, broker.catalog)
    follow_plan(tx, broker, queue, syncing)
    steer_queue(tx, broker, queue)
    return queue
