"""`backup`, `restore` and `check`."""

from collections.abc import Callable

COMMANDS: tuple[Callable[..., None], ...] = ()
