"""The queue as granting, provisioning and `why` must all see it."""

from towline_broker.broker import Broker
from towline_broker.lifetimes.learning import steer_queue
from towline_broker.scheduling.demand import Queue, load_queue
from towline_broker.store.writer import Tx
from towline_broker.timetable.following import follow_plan


def current_queue(tx: Tx, broker: Broker, *, in_sync: bool = False) -> Queue:
    queue = load_queue(tx, broker.catalog)
    follow_plan(tx, broker, queue, in_sync=in_sync)
    steer_queue(tx, broker, queue)
    return queue
