"""What could come next on a command line. It is worked out from the commands' own definitions."""

import os
import re
from dataclasses import dataclass, field
from typing import Any

import typer

from towline import cli
from towline.cli.completing.names import bundle_numbers, site_names
from towline.cli.output import ON_VARIABLE

_OF_FILES = re.compile(r"FILE|\.toml|DEST|BACKUP|PLACE|COMMAND")
_OF_CHOICES = re.compile(r"[a-z0-9|]+")


@dataclass(frozen=True)
class Suggestions:
    words: dict[str, str] = field(default_factory=dict)  # each with its meaning
    takes_files: bool = False  # which the shell then lists


def suggest(before: list[str], begun: str) -> Suggestions:
    """`before` lacks the word `towline`."""
    line, start = _Line(before), ""
    if line.is_option(begun) and "=" in begun:
        name, _, begun = begun.partition("=")
        line.read(name)
        start = f"{name}="
    found = line.next(begun)
    words = {start + word: meaning for word, meaning in found.words.items() if word.startswith(begun)}
    return Suggestions(words, found.takes_files)


class _Line:
    """Loads only the command that the line names."""

    def __init__(self, words: list[str]) -> None:
        self._command = _root("completion")
        self._path: list[str] = []
        self._awaiting: Any = None  # an option that lacks its value
        self._arguments = 0
        self._takes_options = True
        self._is_remote = ON_VARIABLE in os.environ
        for word in words:
            self.read(word)

    def is_option(self, word: str) -> bool:
        return self._takes_options and not self._awaiting and word.startswith("-")

    def read(self, word: str) -> None:
        if self.is_option(word):
            self._takes_options = word != "--"
            self._is_remote |= word.partition("=")[0] == "--on"
            self._awaiting = next((each for each in self._of("option") if word in each.opts and not each.is_flag), None)
        elif word == "=":  # bash makes a word of it
            return
        elif self._awaiting:
            self._awaiting = None
        elif word in self._subcommands():
            self._command = (self._command if self._path else _root(word)).commands[word]
            self._path.append(word)
        else:
            self._arguments += 1

    def next(self, begun: str) -> Suggestions:
        if self._awaiting:
            return self._values(self._awaiting)
        if self.is_option(begun):
            options = {name: each.help or "" for each in self._of("option") for name in each.opts + each.secondary_opts}
            return Suggestions(options | {"--help": "Show the help."})
        if subcommands := self._subcommands():
            return Suggestions({} if self._arguments else subcommands)
        arguments = self._of("argument")
        left = arguments[self._arguments :] or [each for each in arguments if each.nargs < 0]
        return self._values(left[0]) if left else Suggestions()

    def _subcommands(self) -> dict[str, str]:
        if not self._path:
            return cli.command_panels()
        return {name: each.get_short_help_str() for name, each in getattr(self._command, "commands", {}).items()}

    def _of(self, kind: str) -> list[Any]:
        return [each for each in self._command.params if each.param_type_name == kind and not each.hidden]

    def _values(self, parameter: Any) -> Suggestions:
        shown = parameter.metavar or ""
        if _OF_CHOICES.fullmatch(shown):
            return Suggestions(dict.fromkeys(shown.split("|"), ""))
        if choices := [each.value for each in parameter.shell_complete(None, "") if each.type == "plain"]:
            return Suggestions(dict.fromkeys(choices, ""))
        is_bundle = "BUNDLE" in shown or parameter.name == "task"
        is_site = self._path[:1] == ["site"] and shown.startswith("NAME")
        # A Tab must not open an SSH connection, and the usual broker has other bundles of those numbers.
        names = {} if self._is_remote else bundle_numbers() if is_bundle else site_names() if is_site else {}
        return Suggestions(names, bool(_OF_FILES.search(shown)) or not (shown or is_bundle))


def _root(command: str) -> Any:
    return typer.main.get_command(cli.application(command))
