"""Check --redis before anything starts. Imports no server library."""

from importlib.util import find_spec
from urllib.parse import urlsplit

from towline_core.errors import InputError, TowlineError


def check_redis(url: str) -> None:
    """Errors leave the URL out, since it may hold a password."""
    try:
        parts = urlsplit(url)
        is_sound = parts.scheme in ("redis", "rediss") and parts.hostname and parts.port != 0
    except ValueError:
        is_sound = False
    if not is_sound or not (parts.path.strip("/") or "0").isdecimal():
        raise InputError("--redis names no Redis server", fix="Write redis://[:PASSWORD@]HOST[:PORT][/NUMBER].")
    if not (find_spec("celery") and find_spec("redis")):
        raise TowlineError("--redis needs Celery and Redis's client", fix="Use `pip install 'towline[redis]'`.")
