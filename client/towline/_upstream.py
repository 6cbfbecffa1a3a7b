"""What a submission takes from earlier bundles: their end, and perhaps their outputs."""

import os
import posixpath
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

from towline._submit.commands import Word
from towline._submit.submission import Describe
from towline_core.description import MAX_PARENTS, BundleDescription, Parent
from towline_core.errors import InputError
from towline_wire.archive import is_safe_name

if TYPE_CHECKING:
    from towline._bundle import Bundle


@dataclass(frozen=True)
class Upstream:
    """For `after` and `inputs`. Get one from `Bundle.each` or `Bundle.outputs`."""

    _bundle: "Bundle"
    _each: bool = False
    _names: tuple[str, ...] | None = None  # None: it takes no outputs. Empty: it takes all.
    _into: str = ""
    _numbered: bool = False

    def __repr__(self) -> str:
        return f"<{'' if self._names is None else 'outputs of '}{'each' if self._each else 'all'} of {self._bundle!r}>"

    def outputs(self, *names: str | os.PathLike[str], into: str = "", numbered: bool = False) -> Self:
        """For `inputs`: the named output files and folders, or all of them.

        They are put in the folder `into`, and with `numbered`, each task's in a folder named by its index.
        """
        paths = [posixpath.normpath(os.fspath(name)) for name in (*names, into or ".")]
        if unsafe := [path for path in paths if not is_safe_name(path) and path != "."]:
            raise InputError(f"{unsafe[0]} lies outside the task's folder", fix="Give a relative path, without `..`.")
        *chosen, folder = ("" if path == "." else path for path in paths)
        return replace(self, _names=tuple(chosen) if all(chosen) else (), _into=folder, _numbered=numbered)


def parents_of(after: object, taken: list[Upstream], urls: Callable[[], list[str]]) -> tuple[list[Parent], int | None]:
    """With how many tasks the submission must have, if it is paired with any. `urls` gives the brokers'."""
    given = after if isinstance(after, Iterable) and not isinstance(after, str) else [] if after is None else [after]
    awaited = list(map(_as_upstream, given))
    if any(each._names is not None for each in awaited):
        raise InputError("outputs() belongs in `inputs`, and makes the tasks wait as `after` does")
    if any(each._names is None for each in taken):
        raise InputError("each() belongs in `after`", fix="For its files, put each().outputs() in `inputs`.")
    everything = [*awaited, *taken]
    if foreign := [each._bundle for each in everything if set(urls()).isdisjoint(each._bundle._api.login.urls)]:
        raise InputError(f"bundle {foreign[0].number} is another broker's", fix="Submit both through one client.")
    if len(everything) > MAX_PARENTS:
        cause = f"a bundle may wait for at most {MAX_PARENTS:,} others"
        raise InputError(cause, fix="Submit those as fewer bundles, with `items`.")
    counts = {each._bundle.count for each in everything if each._each}
    if len(counts) > 1:
        raise InputError(f"each() pairs tasks by their index, but these bundles have {sorted(counts)} tasks")
    parents = [Parent(each._bundle.number, each._each, each._names is not None) for each in everything]
    return parents, next(iter(counts), None)


def files_and_outputs(inputs: Any) -> tuple[list[Word] | None, list[Upstream]]:
    from towline._bundle import Bundle  # which imports this module

    if inputs is None:
        return None, []
    entries: list[Any] = [inputs] if isinstance(inputs, str | os.PathLike | Upstream | Bundle) else list(inputs)
    if any(isinstance(entry, Bundle) for entry in entries):
        raise InputError("a bundle is no input", fix="Write bundle.outputs(), or bundle.each().outputs().")
    files = [entry for entry in entries if not isinstance(entry, Upstream)]
    return files, [entry for entry in entries if isinstance(entry, Upstream)]


def waiting(describe: Describe, parents: list[Parent], paired: int | None) -> Describe:
    def with_parents(number: int) -> BundleDescription:
        description = describe(number)
        if paired not in (None, description.count):
            cause = f"each() pairs tasks by their index, but this bundle has {description.count:,} and not {paired:,}"
            raise InputError(cause, fix="Give both the same number of items, or wait for the whole bundle.")
        description.parents = parents
        return description

    return with_parents


def _as_upstream(given: object) -> Upstream:
    from towline._bundle import Bundle

    if isinstance(given, Upstream | Bundle):
        return given if isinstance(given, Upstream) else Upstream(given)
    raise InputError(f"`after` takes bundles, not {given!r}", fix="For a bundle's number, use client.bundle(NUMBER).")
