"""A task's requirements, with what its GPU keys and custom resources add."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from towline_core.submit import expressions, syntaxes
from towline_core.submit.resources import custom_resources
from towline_core.submit.settings import Settings
from towline_core.submit.syntaxes import Syntax
from towline_wire.units import MB

_GPU_PROPERTIES = ("Capability", "GlobalMemoryMb", "DeviceName", "DriverVersion", "MaxSupportedVersion")
_STRING_OR_NAME = re.compile(r'"(?:[^"\\]|\\.)*+"|(?<![\w.])(?:(?i:my|target)\.)?([A-Za-z_]\w*+)(?!\s*\()')
_RESERVED_WORDS = ("true", "false", "undefined", "error", "is", "isnt")


def requirements(settings: Settings) -> Any:
    own = settings.value("requirements", syntaxes.EXPRESSION)
    added = [*_gpu_clauses(settings), *_resource_clauses(settings)]
    if not any(added):
        return own
    joined = settings.columns.derive(_conjunction, settings.text("requirements"), *added)
    return settings.value("requirements", syntaxes.TEXT, joined)


def _conjunction(own: str, *added: str) -> str:
    present = [clause for clause in (expressions.standard_form(own.strip()), *added) if clause]
    return present[0] if len(present) == 1 else " && ".join(f"({clause})" for clause in present)


def _resource_clauses(settings: Settings) -> Iterator[str]:
    for key, name in custom_resources(settings).items():
        settings.state.warn(
            settings.place(key), f"tasks go to pilots that advertise {name}, but its use is not counted"
        )
        yield settings.columns.derive(_resource_clause, name, settings.text(key))


def _resource_clause(name: str, amount: str) -> str:
    if amount.strip() in ("", "0"):
        return ""
    is_pattern = amount.strip().startswith('"')
    return f"regexp(MY.Request{name}, TARGET.{name})" if is_pattern else f"TARGET.{name} >= MY.Request{name}"


def _gpu_clauses(settings: Settings) -> Iterator[str]:
    """A pilot describes its GPUs in attributes named GPUs_..., and HTCondor's GPU keys become tests of those."""
    for key, (syntax, clause) in _GPU_KEYS.items():
        if settings.text(key):
            settings.value(key, syntax)
            if not settings.text("request_gpus"):
                settings.state.warn(settings.place(key), f"{key} has no effect without request_gpus")
            yield settings.columns.derive(
                _for_gpu_tasks(syntax, clause), settings.text("request_gpus"), settings.text(key)
            )
    for name in _unknown_properties(settings.columns.first_task(settings.text("require_gpus"))):
        settings.state.warn(
            settings.place("require_gpus"),
            f"pilots do not describe a GPU's {name}, only its {', '.join(_GPU_PROPERTIES)}; "
            f"a site can advertise GPUs_{name} itself",
        )


def _for_gpu_tasks(syntax: Syntax, clause: Callable[[Any], str]) -> Callable[[str, str], str]:
    def make(gpus: str, text: str) -> str:
        value = syntax.read(text)
        return clause(value) if value is not None and syntaxes.COUNT.read(gpus) else ""

    return make


def _property(match: re.Match[str]) -> str | None:
    """The GPU property that a word of `require_gpus` names. The task's own attributes are written MY.Name."""
    name = match[1]
    return None if not name or name.lower() in _RESERVED_WORDS or match[0].lower().startswith("my.") else name


def _unknown_properties(expression: str) -> list[str]:
    known = [name.lower() for name in _GPU_PROPERTIES]
    names = filter(None, map(_property, _STRING_OR_NAME.finditer(expression)))
    return [name for name in names if name.lower() not in known]


def _on_pilot(expression: str) -> str:
    return _STRING_OR_NAME.sub(lambda word: f"TARGET.GPUs_{word[1]}" if _property(word) else word[0], expression)


def _minimum_memory(size: int | str) -> str:
    return f"TARGET.GPUs_GlobalMemoryMb >= {size // MB if isinstance(size, int) else _operand(size)}"


def _minimum_runtime(text: str) -> str:
    """CUDA numbers its version 12.1 as 12010."""
    version = re.fullmatch(r"([0-9]{1,3})(?:\.([0-9]{1,2}))?", text)
    lowest = int(version[1]) * 1000 + int(version[2] or 0) * 10 if version else _operand(text)
    return f"TARGET.GPUs_MaxSupportedVersion >= {lowest}"


def _operand(text: str) -> str:
    return text if re.fullmatch(r"[\w.]+", text) else f"({text})"


_GPU_KEYS: dict[str, tuple[Syntax, Callable[[Any], str]]] = {
    "require_gpus": (syntaxes.EXPRESSION, _on_pilot),
    "gpus_minimum_capability": (syntaxes.EXPRESSION, lambda text: f"TARGET.GPUs_Capability >= {_operand(text)}"),
    "gpus_maximum_capability": (syntaxes.EXPRESSION, lambda text: f"TARGET.GPUs_Capability <= {_operand(text)}"),
    "gpus_minimum_memory": (syntaxes.MEMORY, _minimum_memory),
    "gpus_minimum_runtime": (syntaxes.EXPRESSION, _minimum_runtime),
}
