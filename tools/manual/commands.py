"""Every command, with its arguments and options, in the words of `--help`."""

from collections.abc import Iterator
from typing import Any

import typer

from manual.markup import code, table
from towline.cli import app
from towline.cli.help import argument_name, value_name


def reference() -> Iterator[str]:
    root: Any = typer.main.get_command(app)
    yield "These options come before the command:"
    yield _parameters(root)
    panels: dict[str, list[str]] = {}
    for name, command in root.commands.items():
        panels.setdefault(command.rich_help_panel, []).extend(_command(f"towline {name}", command))
    for panel, blocks in panels.items():
        yield f"## {panel}"
        yield from blocks


def _command(path: str, command: Any) -> Iterator[str]:
    if command.hidden:
        return
    subcommands = getattr(command, "commands", {})
    yield f"### {path}"
    if not subcommands:
        arguments = [argument_name(each) for each in _shown(command) if each.param_type_name == "argument"]
        options = ["[OPTIONS]"] * (len(arguments) < len(_shown(command)))
        yield "    " + " ".join([path, *options, *arguments])
    # Further paragraphs hold commands, whose `*` and `{}` are not markup.
    summary, _, rest = command.help.partition("\n\n")
    yield summary
    if rest:
        yield f"```\n{rest}\n```"
    yield _parameters(command)
    for name, subcommand in subcommands.items():
        yield from _command(f"{path} {name}", subcommand)


def _shown(command: Any) -> list[Any]:
    return [each for each in command.params if not each.hidden]


def _parameters(command: Any) -> str:
    described = (each for each in _shown(command) if each.help or each.param_type_name == "option")
    return table(("Parameter", "Meaning"), ((_written(each), _meaning(each)) for each in described))


def _written(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return code(argument_name(parameter))
    return code(*(f"{flag} {value_name(parameter)}".strip() for flag in (*parameter.opts, *parameter.secondary_opts)))


def _meaning(parameter: Any) -> str:
    sentences = [parameter.help or ""]
    if isinstance(parameter.default, str | int | float) and not isinstance(parameter.default, bool):
        sentences.append(f"Default: `{parameter.default}`.")
    if parameter.envvar:
        sentences.append(f"Also from `{parameter.envvar}`.")
    return " ".join(sentences)
