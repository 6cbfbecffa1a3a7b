"""Which broker to talk to, and as whom."""

import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from towline._home import read_json, write_json
from towline_core.errors import InputError
from towline_wire.tls import parse_pin


@dataclass(frozen=True)
class Login:
    url: str
    token: str = field(repr=False)
    pin: str | None = None
    source: str = "argument"  # argument, environment, login, broker, personal or site


def checked_login(url: str, token: str | None, pin: str | None, source: str) -> Login:
    url = checked_url(url)
    if not token or not token.strip():
        raise InputError(f"there is no token for {url}", fix=f"Set TOWLINE_TOKEN, or use `towline login {url}`.")
    if not (token.isascii() and token.strip().isprintable()):
        raise InputError("the token holds characters that no token has", fix="Copy it again.")
    try:
        return Login(url, token.strip(), parse_pin(pin) if pin else None, source)
    except ValueError as error:
        raise InputError(str(error), fix="The broker prints its fingerprint when it starts.") from None


def checked_url(url: str) -> str:
    try:
        parts = urlsplit(url.strip())
        is_valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise InputError(f"{url!r} is not a broker's URL", fix="Write it like https://head.example.org:8650.")
    return url.strip().rstrip("/")


def chosen_login(home: Path, url: str | None = None, token: str | None = None, pin: str | None = None) -> Login | None:
    """Arguments beat the environment, which beats the saved login. None means the personal broker."""
    saved = read_json(home / "login.json") or {}
    source = "argument" if url else "environment" if os.environ.get("TOWLINE_URL") else saved.get("source")
    url = url or os.environ.get("TOWLINE_URL") or saved.get("url")
    if not url:
        return None
    if checked_url(url) != saved.get("url"):
        saved = {}  # one broker's token is not for another's eyes
    token = token or os.environ.get("TOWLINE_TOKEN") or saved.get("token")
    return checked_login(url, token, pin or os.environ.get("TOWLINE_PIN") or saved.get("pin"), str(source))


def save_login(home: Path, login: Login) -> None:
    write_json(home / "login.json", asdict(login))


def forget_login(home: Path) -> None:
    (home / "login.json").unlink(missing_ok=True)
