"""Which broker to talk to, and as whom."""

import hashlib
import os
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from towline._home import home_folder, read_json, write_json
from towline._warnings import warn
from towline_core.errors import InputError
from towline_wire.brokers import join_urls
from towline_wire.tls import parse_pin
from towline_wire.units import format_duration

# The hashes of a token and of those before it, so that it goes only to a process that had one of those.
_ROTATIONS = "rotations.json"
_ROTATIONS_KEPT = 20

_has_warned = False


@dataclass(frozen=True)
class Login:
    url: str  # several, with commas, if several brokers serve
    token: str = field(repr=False)
    pin: str | None = None
    source: str = "argument"  # argument, environment, login, broker, personal or site

    @property
    def urls(self) -> list[str]:
        return self.url.split(",")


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
    """One or several, as `Login.url` holds them."""
    try:
        return join_urls([url])
    except ValueError as error:
        fix = "Write it like https://head.example.org:8650, and several with commas between them."
        raise InputError(str(error), fix=fix) from None


def chosen_login(home: Path, url: str | None = None, token: str | None = None, pin: str | None = None) -> Login | None:
    """Arguments beat the environment, which beats the saved login. None means the personal broker."""
    saved = read_json(home / "login.json") or {}
    source = "argument" if url else "environment" if os.environ.get("TOWLINE_URL") else saved.get("source")
    url = url or os.environ.get("TOWLINE_URL") or saved.get("url")
    if not url:
        return None
    if not set(checked_url(url).split(",")) <= set(saved.get("url", "").split(",")):
        saved = {}  # one broker's token is not for another's eyes
    token = token or os.environ.get("TOWLINE_TOKEN") or saved.get("token")
    return checked_login(url, token, pin or os.environ.get("TOWLINE_PIN") or saved.get("pin"), str(source))


def save_login(home: Path, login: Login) -> None:
    write_json(home / "login.json", asdict(login))


def forget_login(home: Path) -> None:
    (home / "login.json").unlink(missing_ok=True)


def renewed(login: Login) -> Login | None:
    """For a process whose token is refused: the login that `token rotate` has saved since it started, if any."""
    home = home_folder()
    line = read_json(home / _ROTATIONS) or []
    if _mark(login.token) not in line[:-1]:
        return None
    saved = ((read_json(home / "login.json") or {}).get("token"), read_json(home / "token.json"))
    return next((replace(login, token=token) for token in saved if token and _mark(token) == line[-1]), None)


def moved(login: Login) -> Login | None:
    """For a process that reaches none of its brokers: the same login, if it has been saved with other URLs since."""
    if login.source not in ("login", "broker"):
        return None
    saved = read_json(home_folder() / "login.json") or {}
    is_same = (saved.get("source"), saved.get("token"), saved.get("pin")) == ("login", login.token, login.pin)
    is_usable = is_same and saved["url"].startswith("https:") == login.url.startswith("https:")
    return replace(login, url=saved["url"]) if is_usable and saved["url"] != login.url else None


def keep_rotated(home: Path, old: str, new: str) -> bool:
    """Put the new token wherever this home has the old one, and say whether it has."""
    saved = read_json(home / "login.json") or {}
    is_saved, is_brokers = saved.get("token") == old, is_brokers_token(home, old)
    if is_saved:
        write_json(home / "login.json", {**saved, "token": new})
    if is_brokers:
        write_json(home / "token.json", new)
    if is_saved or is_brokers:
        line = read_json(home / _ROTATIONS) or []
        earlier = line if line[-1:] == [_mark(old)] else [_mark(old)]
        write_json(home / _ROTATIONS, [*earlier, _mark(new)][-_ROTATIONS_KEPT:])
    return is_saved or is_brokers


def is_brokers_token(home: Path, token: str) -> bool:
    return bool(read_json(home / "token.json") == token)


def warn_of_expiry(seconds_left: str) -> None:
    """Once for each process."""
    global _has_warned
    if not _has_warned and seconds_left.isdecimal():
        _has_warned = True
        warn(f"your token expires in {format_duration(float(seconds_left))}; `towline token rotate` renews it")


def _mark(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
