"""Which name each returned file gets, so that no task's copy replaces another's."""

import contextlib
import hashlib
import os
from collections.abc import Iterator
from itertools import count
from typing import Any

from towline._api import Api
from towline._deliver.journal import Held, Journal
from towline._deliver.notices import Notices
from towline_wire.guards import same_file_key
from towline_wire.layout import name_beside


def content_hasher() -> Any:
    return hashlib.blake2b(digest_size=12)


_EMPTY = content_hasher().hexdigest()


def _peers(index: int, given: tuple[str, int] | None) -> range | None:
    """The only tasks whose files this one must leave alone, if it is of a DAG's node."""
    return range(index - int(given[0]), index - int(given[0]) + given[1]) if given else None


class Namer:
    """For the files of one attempt."""

    def __init__(self, api: Api, bundle: int, entry: dict[str, Any], journal: Journal, notices: Notices) -> None:
        self._api = api
        self._bundle = bundle
        self._journal = journal
        self._notices = notices
        self._index: int = entry["index"]
        self.task = f"{bundle}.{self._index}"
        self._attempt: int = entry["attempt"]
        self._succeeded: bool = entry["cause"] == "succeeded"
        self._is_replay: bool = entry["delivered"]
        self._peers = _peers(self._index, entry["destination"].get("peers"))
        self._given: dict[str, str] = {}  # the content at each path that this attempt has taken
        # So that one name, returned over and over, costs no search through all its copies.
        self._copies: dict[tuple[str, str], str] = {}
        self._numbers: dict[str, Iterator[int]] = {}

    def claim(self, path: str, content: str, *, is_stream: bool) -> str | None:
        """The path to write to: this one, unless another task's different content is there."""
        held = self._journal.holders(path)
        own = self._journal.holders(self._own_path(path)) if self._is_replay else None
        if self._given.get(same_file_key(path), content) != content or (own and own.content == content):
            return self.beside(path, content, "collision")
        if self._is_replay and self._peers is not None and held and held.content != content:
            return None  # a later node has replaced it
        if held and held.content != content and not (is_stream and held.content == _EMPTY) and self._is_others(held):
            if not (is_stream and content == _EMPTY):
                return self.beside(path, content, "collision")
            self._drop_earlier_copy(path)
            return None
        self._drop_earlier_copy(path)
        return self._record(path, content)

    def beside(self, path: str, content: str, why: str) -> str:
        own = self._copies.get((path, content))
        if own is None:
            copies = self._numbers.setdefault(path, count(1))
            candidates = (self._own_path(path, f"-{copy}" if copy > 1 else "") for copy in copies)
            own = next(each for each in candidates if self._given.get(same_file_key(each), content) == content)
            self._copies[path, content] = own
        if not self._is_replay:
            self._notices.add(why, self._index, [f"{os.path.basename(path)} as {os.path.basename(own)}"])
        return self._record(own, content)

    def record(self, contents: dict[str, str]) -> None:
        """This attempt takes these paths, each for the content with that hash."""
        self._given.update((same_file_key(path), content) for path, content in contents.items())
        self._journal.record(contents, self._index, None if self._succeeded else self._attempt)

    def _record(self, path: str, content: str) -> str:
        self.record({path: content})
        return path

    def _is_others(self, held: Held) -> bool:
        if self._peers is not None:
            return any(
                index != self._index and index in self._peers
                for index in (held.done, *(held.failed or ()))
                if index is not None
            )
        if held.done is not None:
            return True
        for index, attempt in list((held.failed or {}).items()):
            if index != self._index and not self._has_run_again(index, attempt):
                return True
            del (held.failed or {})[index]
        return False

    def _has_run_again(self, index: int, attempt: int) -> bool:
        """What a failed attempt left gives way once its task is tried again."""
        (task,) = self._api.get(f"bundles/{self._bundle}/tasks", first=index, limit=1)
        return bool(task["attempts"] > attempt or task["state"] == "queued")

    def _drop_earlier_copy(self, path: str) -> None:
        own = self._own_path(path) if self._attempt > 1 and not self._is_replay else None
        if own and same_file_key(own) not in self._given and self._journal.holders(own):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(own)

    def _own_path(self, path: str, copy: str = "") -> str:
        return name_beside(path, self.task + copy)
