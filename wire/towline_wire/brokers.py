"""The URLs of a pool's brokers, which are written as one string with commas, and share a token and a pin."""

from __future__ import annotations

import re
from collections.abc import Iterable
from urllib.parse import urlsplit

# What a broker that cannot reach its store answers, or a proxy whose broker is gone.
AWAY_STATUSES = (502, 503, 504)
HEALTH_ROUTE = "/healthz"

LOOPBACK = ("127.0.0.1", "localhost", "::1")


def split_urls(text: str) -> list[str]:
    """In the order given, without repeats. Raises ValueError."""
    given = [url.strip() for url in text.split(",") if url.strip()] or [text]
    urls = list(dict.fromkeys(map(checked_url, given)))
    # Or whoever can cut one connection would get to read the token on the next.
    if len({urlsplit(url).scheme for url in urls}) > 1:
        raise ValueError(f"{text!r} mixes https and http")
    return urls


def join_urls(urls: Iterable[str]) -> str:
    """Each may itself be several. Raises ValueError."""
    return ",".join(split_urls(",".join(urls)))


def checked_url(text: str) -> str:
    """Of one broker. Raises ValueError."""
    try:
        url = urlsplit(text)
        is_sound = url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        is_sound = False
    if not is_sound or re.search("[^!-~]|[,@?#]", text):
        raise ValueError(f"{text!r} is not a broker's URL")
    return url.scheme + text[len(url.scheme) :].rstrip("/")


def is_loopback(url: str) -> bool:
    return urlsplit(url).hostname in LOOPBACK
