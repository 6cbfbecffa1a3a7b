"""The log of a process that serves."""

import json
import logging
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any

from towline_wire.text import one_entry, visible


class LogFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


class InertFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return one_entry(super().format(record))


class JsonFormatter(logging.Formatter):
    """One line of ASCII for each entry. Its strings are inert too, since `jq -r` prints them as they are."""

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **getattr(record, "about", {}),
            "traceback": self.formatException(record.exc_info) if record.exc_info else None,
        }
        known = {key: value for key, value in entry.items() if value is not None}
        return json.dumps({key: visible(value) if isinstance(value, str) else value for key, value in known.items()})


def about(event: str, **ids: str | int | None) -> dict[str, Any]:
    """The `extra` of an entry, which gives it keys of its own in JSON."""
    return {"about": {"event": event, **ids}}


def log_to_stderr(log_format: LogFormat = LogFormat.TEXT) -> None:
    handler = logging.StreamHandler()
    text = InertFormatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S")
    handler.setFormatter(JsonFormatter() if log_format == LogFormat.JSON else text)
    logging.basicConfig(level=logging.INFO, handlers=[handler])
