"""Tell the options of `each` from the words of its command, which has options of its own."""

import os
import re
from collections.abc import Mapping
from typing import Any

from typer.core import TyperOption

from towline._each.items import SEPARATORS
from towline.cli.help import Command
from towline_core.errors import InputError

Options = Mapping[str, bool]  # whether each takes a value


class EachCommand(Command):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        options = [each for each in self.get_params(ctx) if isinstance(each, TyperOption)]
        ours, theirs = sort_words(args, {name: not each.is_flag for each in options for name in each.opts})
        return super().parse_args(ctx, [*ours, "--", *theirs] if theirs else ours)


def sort_words(words: list[str], options: Options) -> tuple[list[str], list[str]]:
    """Ours come first. Unless `--` ends them, long ones may also follow a command in quotes, or the last list.

    GNU parallel takes none there, but a `--dry-run` that became an item would let the commands run.
    """
    start = 0
    while start < len(words) and words[start].startswith("-") and words[start] != "-":
        if words[start] == "--":
            return words[:start], words[start + 1 :]
        start += 1 + _takes_next(words[start], options)
    ours, theirs = words[:start], words[start:]
    if any(word in SEPARATORS for word in theirs):
        tails = (at for at in range(max(1, len(theirs) - 40), len(theirs)) if _run(theirs, at, options) == len(theirs))
        cut = next(tails, len(theirs))
        ours, theirs = ours + theirs[cut:], theirs[:cut]
    if theirs and re.search(r"\s", theirs[0]) and not os.path.isfile(theirs[0]):
        end = _run(theirs, 1, options)
        ours, theirs = ours + theirs[1:end], [theirs[0], *theirs[end:]]
    elif late := _late_for_an_array(ours, theirs):
        fix = "Options of `each` come before it. If it is the script's own, put -- before the script."
        raise InputError(f"{late} follows the script", fix=fix)
    return ours, theirs


def _late_for_an_array(ours: list[str], theirs: list[str]) -> str | None:
    """Passed on to the script, either would let the wrong tasks run."""
    names = [word.partition("=")[0] for word in (*ours, *theirs)]
    if "--array" not in names or any(word in SEPARATORS for word in theirs):
        return None
    return next((name for name in names[len(ours) :] if name in ("--array", "--dry-run")), None)


def _takes_next(word: str, options: Options) -> bool:
    if word.startswith("--"):
        return options.get(word, False)
    first_with_value = next((at for at, letter in enumerate(word) if options.get(f"-{letter}")), None)
    return first_with_value == len(word) - 1


def _run(words: list[str], at: int, options: Options) -> int:
    """Where the long options that begin here end. A file's name may have come from a pattern, and is none."""
    while at < len(words) and (name := words[at].partition("=")[0]) in options:
        after = at + 1 + options.get(words[at], False)
        if not name.startswith("--") or name == "--help" or after > len(words) or os.path.lexists(words[at]):
            break
        at = after
    return at
