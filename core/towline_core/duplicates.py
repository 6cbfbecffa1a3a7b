"""Which tasks may run twice at once."""

from collections.abc import Mapping
from typing import Any

from towline_core.errors import InputError

_CONFLICTS = {
    "in_place": ("should_transfer_files = NO", "both copies would write in one folder"),
    "destination": ("outputs that go to a URL or a shared folder", "both copies would write there"),
    "mpi_ranks": ("mpi_ranks or the parallel universe", "such a task may span several pilots"),
    "checkpoints": ("checkpoints", "a task has one saved state, which two copies cannot share"),
    "concurrency_limits": ("concurrency_limits", "a second copy would go over the limit"),
    "max_materialize": ("max_materialize", "a second copy would go over the limit"),
}


def check_duplicates(traits: Mapping[str, Any]) -> None:
    """`traits` has a task's needs, and its command's `destination` where that is known."""
    if not traits.get("duplicate_stragglers"):
        return
    for key, (name, harm) in _CONFLICTS.items():
        if traits.get(key):
            raise InputError(f"duplicate_stragglers cannot be used with {name}: {harm}", fix="Leave out one of them.")
