"""Celery hands duties to workers. A message only names one: the store says whether it exists, and who gets it."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable

from celery import Celery
from kombu.exceptions import KombuError
from redis import RedisError

_TASK = "towline.take_duty"
_PATIENCE_SECONDS = 2.0
_STALE_SECONDS = 10.0
# They would report every attempt to reconnect, and `nudges` reports an outage once.
_CHATTY = ("celery", "kombu")

log = logging.getLogger(__name__)


class DutyQueue:
    def __init__(self, url: str, identity: str) -> None:
        self._app = Celery("towline", broker=url, set_as_current=False, fixups=[])
        patience = {"socket_timeout": _PATIENCE_SECONDS, "socket_connect_timeout": _PATIENCE_SECONDS}
        self._app.conf.update(
            task_default_queue=f"towline.{identity}.duties",
            task_ignore_result=True,
            task_publish_retry=False,
            accept_content=["json"],
            broker_transport_options={**patience, "max_retries": 0},
            broker_connection_retry_on_startup=True,
            broker_connection_max_retries=None,
            worker_enable_remote_control=False,
            worker_prefetch_multiplier=1,
        )
        for name in _CHATTY:
            logging.getLogger(name).setLevel(logging.CRITICAL)

    def offer(self, duties: list[str]) -> None:
        """Blocks. Workers also look for themselves now and then, so a message may be lost."""
        with contextlib.suppress(KombuError, RedisError, OSError):
            for duty in duties:
                self._app.send_task(_TASK, [duty], expires=_STALE_SECONDS)

    def consume(self, take: Callable[[str], object]) -> None:
        """On a thread of its own, for as long as the process lives."""

        def take_duty(duty: str) -> None:
            log.info("a broker offers %.100s", duty)
            take(duty)

        self._app.task(name=_TASK, shared=False)(take_duty)
        self._app.set_default()  # where its pool looks tasks up
        threading.Thread(target=self._keep_consuming, name="celery", daemon=True).start()

    def _keep_consuming(self) -> None:
        alone = dict.fromkeys(("without_gossip", "without_mingle", "without_heartbeat"), True)
        while True:  # it gives up at a message that it cannot read, or at a wrong password
            self._app.WorkController(pool_cls="solo", concurrency=1, **alone).start()
            time.sleep(_STALE_SECONDS)
