"""`completion`. Typer's own would load every command for each Tab, and have zsh evaluate what it suggests."""

from enum import StrEnum
from importlib.resources import files
from typing import Annotated

import typer

from towline.cli.completing.suggestions import suggest
from towline.cli.output import harmless
from towline_wire.text import one_line


class Shell(StrEnum):
    BASH = "bash"
    ZSH = "zsh"
    FISH = "fish"


def completion(
    shell: Annotated[Shell, typer.Argument(metavar="bash|zsh|fish")],
    words: Annotated[list[str] | None, typer.Argument(hidden=True)] = None,
) -> None:
    """Print a script that makes your shell complete commands, options, files, bundles and sites.

    In ~/.bashrc: eval "$(towline completion bash)"

    In ~/.zshrc, after compinit: eval "$(towline completion zsh)"

    In fish: towline completion fish > ~/.config/fish/completions/towline.fish
    """
    if not words:
        print(files(__name__).joinpath(f"scripts/towline.{shell}").read_text(), end="")
        return
    # A script asks with the words up to the cursor. Installed ones rely on the form of this answer.
    found = suggest(words[:-1], words[-1])
    print("files" if found.takes_files else "words")
    for word, meaning in found.words.items():
        print(f"{word}\t{harmless(one_line(meaning))}")
