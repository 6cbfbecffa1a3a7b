"""The public names of `towline` and `towline_sites`, with their signatures and docstrings."""

import dataclasses
import inspect
import re
from collections.abc import Iterator
from functools import cached_property
from types import ModuleType
from typing import Any

import towline
import towline_sites
from manual.markup import code

# Users get these from a method, and never construct them.
_GIVEN = ("Bundle", "Result", "Results", "Status", "Upstream")
_WIDTH = 100


def reference() -> Iterator[str]:
    for module in (towline, towline_sites):
        yield from _module(module)


def _module(module: ModuleType) -> Iterator[str]:
    values = {name: getattr(module, name) for name in module.__all__}
    for name, value in sorted(values.items(), key=lambda item: _is_error(item[1])):
        if inspect.ismodule(value):
            yield from _module(value)
            continue
        yield f"## {module.__name__}.{name}"
        if inspect.isclass(value):
            yield from _class(name, value)
        elif inspect.isfunction(value):
            yield from (_signature(name, value), _docstring(value))
        else:
            yield code(repr(value))


def _is_error(value: Any) -> bool:
    return inspect.isclass(value) and issubclass(value, Exception)


def _class(name: str, kind: type) -> Iterator[str]:
    if _is_error(kind):
        yield f"A kind of {code(kind.__mro__[1].__name__)}."
    yield _docstring(kind)
    members = vars(kind)
    if dataclasses.is_dataclass(kind):
        fields = (field for field in dataclasses.fields(kind) if not field.name.startswith("_"))
        yield _listing("\n".join(f"{field.name}: {inspect.formatannotation(field.type)}" for field in fields))
    elif "__init__" in members and name not in _GIVEN and not members.get("_is_protocol"):
        yield from (_signature(name, members["__init__"]), _docstring(members["__init__"]))
    for member_name, member in members.items():
        if not member_name.startswith("_") and (callable(member) or isinstance(member, property | cached_property)):
            yield f"### {name}.{member_name}"
            yield _signature(member_name, member) if callable(member) else ""
            yield _docstring(member)


def _docstring(value: Any) -> str:
    text = inspect.cleandoc(value.__doc__ or "")
    if text.startswith(f"{getattr(value, '__name__', '')}("):  # made up by dataclasses
        return ""
    return re.sub(r"^>>> .*(\n.+)*", r"```pycon\n\g<0>\n```", text, flags=re.MULTILINE)


def _signature(name: str, function: Any) -> str:
    signature = inspect.signature(function)
    parameters = [each for each in signature.parameters.values() if each.name != "self"]
    returns = signature.empty if function.__name__ == "__init__" else signature.return_annotation
    text = _plain(f"{name}{signature.replace(parameters=parameters, return_annotation=returns)}")
    if len(text) > _WIDTH:
        words = [str(each) for each in parameters]
        kinds = [each.kind for each in parameters]
        if inspect.Parameter.KEYWORD_ONLY in kinds and inspect.Parameter.VAR_POSITIONAL not in kinds:
            words.insert(kinds.index(inspect.Parameter.KEYWORD_ONLY), "*")
        end = inspect.Signature(return_annotation=returns)
        text = f"{name}(\n" + "".join(f"    {word},\n" for word in words) + str(end).removeprefix("(")
    return _listing(text)


def _listing(text: str) -> str:
    return f"```python\n{_plain(text)}\n```"


def _plain(text: str) -> str:
    """Types without their modules or quotes."""
    text = re.sub(r"<class '([\w.]+)'>", r"\1", text)
    text = re.sub(r"\b(towline\w*|collections|typing|os|pathlib)(\.[a-z_]\w*)*\.(?=[A-Z])", "", text)
    return re.sub(r"(: |-> )'([^']*)'", r"\1\2", text)
