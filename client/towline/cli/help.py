"""How `--help` writes parameters. Typer would show their Python types, such as `<bool>` beside a flag."""

from typing import Any

from typer.core import TyperArgument, TyperCommand, TyperGroup


class Command(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = [each for each in self.params if isinstance(each, TyperArgument) and not each.hidden]
        return ["[OPTIONS]", *map(argument_name, arguments)]

    def format_help(self, ctx: Any, formatter: Any) -> None:
        _hide_types(self.get_params(ctx))
        super().format_help(ctx, formatter)


class Group(TyperGroup):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        _hide_types(self.get_params(ctx))
        super().format_help(ctx, formatter)


def argument_name(argument: Any) -> str:
    name: str = argument.metavar or argument.name.upper() + "..." * (argument.nargs < 0)
    return name if argument.required or name.startswith("[") else f"[{name}]"


def value_name(option: Any) -> str:
    """What follows the option, which for a flag is nothing."""
    if option.is_flag:
        return ""
    choices = "|".join(each.value for each in option.shell_complete(None, "") if each.type == "plain")
    return str(option.metavar or choices or max(option.opts, key=len).lstrip("-").upper())


def _hide_types(parameters: list[Any]) -> None:
    for each in parameters:
        if isinstance(each, TyperArgument):
            each.metavar = argument_name(each)
            each.display_type_rich = lambda ctx: None  # type: ignore[method-assign]
        else:
            each.metavar = value_name(each)
