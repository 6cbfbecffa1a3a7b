"""Start Towline's own programs quickly. Library code must not use this, since it alters the whole process."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def lasting_imports() -> Iterator[None]:
    """Modules live for ever. Searching them for garbage, as they load and again at exit, costs a third of a start."""
    # httpx would load its own command line, with click, rich and pygments. It does without, if that fails.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
