"""Warnings about outputs. They wait in a file, because the process that delivered may have had no terminal."""

import json
from collections import defaultdict
from pathlib import Path

from towline_core.wording import counted, listed
from towline_wire.text import one_line

_LONGEST_SHOWN = 600
_WORDS = {
    "collision": "different files came back under one name, so each further copy has its task's id: {names}. "
    "Put $(Process) in the name, or use transfer_output_remaps.",
    "protected": "an undeclared output would have replaced a script, a submit file, a link or a read-only file, "
    "so it has its task's id instead: {names}.",
    "linked": "outputs of {tasks} would have gone through a link that the submission does not name, "
    "so they went beside it: {names}.",
    "left_behind": "left behind by {tasks} and not brought home: {names}. "
    "Folders and hidden files come back only if transfer_output_files names them, and unreadable ones never.",
    "unasked": "{tasks} returned files that the submission did not ask for, which were not written: {names}.",
    "unsent": "outputs of {tasks} could not be sent to their URLs, so they came home instead: {names}.",
    "respelled": "{tasks} returned files under names that Windows cannot hold. They came home as {names}.",
    "unwritten": "more could not be written: {names}.",
    "released": "the broker no longer keeps the large outputs of {tasks}, which were brought home before.",
    "on_finish": "the on_finish command exited with status {names}.",
}


class Notices:
    def __init__(self, path: Path) -> None:
        self._path = path

    def add(self, kind: str, index: int, names: list[str]) -> None:
        with self._path.open("a") as file:
            file.write(json.dumps([kind, index, names]) + "\n")

    def take(self) -> list[str]:
        if not self._path.exists():
            return []
        tasks: defaultdict[str, set[int]] = defaultdict(set)
        names: defaultdict[str, dict[str, None]] = defaultdict(dict)
        for line in self._path.read_text().splitlines():
            try:
                kind, index, named = json.loads(line)
            except ValueError:
                continue  # cut short by a crash
            tasks[kind].add(index)
            names[kind] |= dict.fromkeys(name[:_LONGEST_SHOWN] for name in named)
        self._path.unlink()
        return [
            _WORDS[kind].format(tasks=counted(len(tasks[kind]), "task"), names=listed(list(map(one_line, names[kind]))))
            for kind in tasks
        ]
