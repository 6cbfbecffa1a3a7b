"""Which of the submitter's folders the nodes see too, so that files there need not pass through the broker."""

import os
import posixpath
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache

from towline_wire.layout import is_within

# Gives the `shared_paths` of each site that a bundle could use, by the site's name.
SitePaths = Callable[[], Mapping[str, Sequence[str]]]

_MOST_FOLDERS = 16


class Sharing:
    """For one part. The broker is asked only once a file is looked at."""

    def __init__(self, site_paths: SitePaths, sites: Iterable[list[str] | None]) -> None:
        """`sites` has each task's key of that name."""
        self.used: set[str] = set()
        self._site_paths = site_paths
        self._sites = sites
        self._roots: list[str] | None = None
        self._real = cache(os.path.realpath)

    @property
    def roots(self) -> list[str]:
        """The folders that every one of those sites shares."""
        if self._roots is None:
            known = {} if sys.platform == "win32" else self._site_paths()
            names = {name for named in self._sites for name in named or known} if known else set()
            lists = [[posixpath.normpath(path) for path in known.get(name, ())] for name in names]
            self._roots = outermost(
                path for own in lists for path in own if all(is_within(path, each) for each in lists)
            )
        return self._roots

    def is_declared(self, folders: Sequence[str]) -> bool:
        """Whether some site says that it shares all of these."""
        return any(all(is_within(folder, paths) for folder in folders) for paths in self._site_paths().values())

    def root_of(self, path: str) -> str | None:
        return next((root for root in self.roots if is_within(path, [root])), None)

    def leads_out(self, path: str) -> bool:
        """Whether a link takes a path in a shared folder to where the nodes may not see."""
        folder, name = os.path.split(path)
        real = os.path.realpath(path) if os.path.islink(path) else os.path.join(self._real(folder), name)
        return not is_within(real, map(self._real, self.roots))

    def claim(self, path: str) -> bool:
        """Says whether the nodes will read this path themselves."""
        root = self.root_of(path)
        if root is None or self.leads_out(path):
            return False
        self.used.add(root)
        return True


def outermost(folders: Iterable[str]) -> list[str]:
    """A few folders that hold all of these."""
    kept = set(folders)
    while len(kept) > _MOST_FOLDERS:
        deepest = max(folder.count("/") for folder in kept)
        kept = {posixpath.dirname(folder) if folder.count("/") == deepest else folder for folder in kept}
    return sorted(folder for folder in kept if not is_within(folder, kept - {folder}))
