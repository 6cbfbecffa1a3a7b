"""What is shown of a task's command: its words, or None for an executor's calls. Its environment may hold secrets."""

from itertools import dropwhile

from towline_wire.command import Command

_LONGEST_IN_FULL = 20_000
_LONGEST_IN_BRIEF = 300
_LEFT_OUT = "…"


def in_full(command: Command) -> list[str] | None:
    return None if "calls" in command else _cut(_words(command), _LONGEST_IN_FULL)


def in_brief(command: Command) -> list[str] | None:
    """Where a shell is given code and arguments, as by `each`, it is the arguments that tell tasks apart."""
    if "calls" in command:
        return None
    executable, *args = words = _words(command)
    program = executable.rpartition("/")[2]
    if program in ("sh", "bash") and "-c" in args[:2]:
        after_code_and_name = list(dropwhile(lambda word: word.startswith("-"), args))[2:]
        if told := [word for word in after_code_and_name if "\n" not in word]:
            words = [program, "-c", _LEFT_OUT, *told]
    return _cut(words, _LONGEST_IN_BRIEF)


def _words(command: Command) -> list[str]:
    return [str(word) for word in (command.get("executable") or "", *(command.get("args") or ()))]


def _cut(words: list[str], room: int) -> list[str]:
    kept: list[str] = []
    for word in words:
        if len(word) > room:
            return [*kept, word[: max(room, 0)] + _LEFT_OUT]
        kept.append(word)
        room -= len(word) + 1
    return kept
