"""The log of a process that serves."""

import logging

from towline_wire.text import one_entry


class InertFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return one_entry(super().format(record))


def log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(InertFormatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    logging.basicConfig(level=logging.INFO, handlers=[handler])
