"""Redis tells the other processes to read the notices now. Without it they do so within half a second anyway."""

import logging
import threading
import time
from collections.abc import Callable

import redis

_PATIENCE_SECONDS = 2.0
_RETRY_SECONDS = 1.0
_QUIET_SECONDS = 5.0
_PAUSE_SECONDS = 0.005  # so that a busy process's commits share a nudge

log = logging.getLogger(__name__)


class Nudges:
    """On threads of its own, so that a Redis that hangs holds up nothing."""

    def __init__(self, url: str, identity: str, sender: str, catch_up: Callable[[], object]) -> None:
        self._trouble: type[Exception] | None = None
        self._redis = redis.Redis.from_url(
            url, socket_timeout=_PATIENCE_SECONDS, socket_connect_timeout=_PATIENCE_SECONDS
        )
        self._channel, self._sender, self._catch_up = f"towline.{identity}", sender.encode(), catch_up
        self._to_send, self._heard = threading.Event(), threading.Event()

    def start(self) -> None:
        for loop in (self._keep_sending, self._keep_listening, self._keep_catching_up):
            threading.Thread(target=loop, name="nudges", daemon=True).start()

    def send(self) -> None:
        self._to_send.set()

    def _keep_sending(self) -> None:
        while self._to_send.wait():
            self._to_send.clear()
            try:
                self._redis.publish(self._channel, self._sender)
                time.sleep(_PAUSE_SECONDS)
            except (redis.RedisError, OSError):
                time.sleep(_RETRY_SECONDS)

    def _keep_listening(self) -> None:
        while True:
            try:
                self._listen()
            except (redis.RedisError, OSError) as error:
                if type(error) is not self._trouble:
                    log.warning("Redis cannot be reached, so work will start a little later: %s", error)
                self._trouble = type(error)
                time.sleep(_RETRY_SECONDS)

    def _listen(self) -> None:
        with self._redis.pubsub() as subscription:
            subscription.subscribe(self._channel)
            has_pinged = False
            while (message := subscription.get_message(timeout=_QUIET_SECONDS)) or not has_pinged:
                has_pinged = message is None
                if message is None:
                    subscription.ping()
                elif message["type"] == "subscribe" and self._trouble:
                    log.info("Redis is back")
                    self._trouble = None
                elif message["type"] == "message" and message["data"] != self._sender:
                    self._heard.set()
        raise TimeoutError("it does not answer")

    def _keep_catching_up(self) -> None:
        while self._heard.wait():
            self._heard.clear()
            self._catch_up()
