"""What it takes HyperQueue to hold many tasks."""

from typing import NamedTuple

from peers.apart import apart


class Queueing(NamedTuple):
    seconds: float  # from describing the first task until the server has answered
    server_mb: float  # at its peak


def hyperqueue_queueing(tasks: int) -> Queueing:
    """Jobs of 100,000 single tasks, since the wheel has no task arrays. It has no journal, and no worker."""
    with apart("hyperqueue") as peer:
        peer.ask("start", 0)
        return Queueing(*peer.ask("queue", tasks))
