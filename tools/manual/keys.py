"""Every key of a submit file and of a site file. The code lists them, and the manual's pages say what they mean."""

import dataclasses
import json
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from manual.links import DOCS, anchor
from manual.markup import code, table
from towline_core import site, site_keys
from towline_core.submit import keys
from towline_sites.ec2.options import VOCABULARY as EC2
from towline_sites.kubernetes.options import VOCABULARY as KUBERNETES
from towline_wire.units import format_duration

_LOG = logging.getLogger("mkdocs.manual")  # a warning here fails a strict build
_SUBMIT_PAGES = ("submit-files.md", "checkpoints.md", "limits.md", "data.md", "containers.md", "mpi.md")


def submit_reference() -> Iterator[str]:
    yield "## Honoured"
    rows = (
        (code(key), code(*(_attribute(name) for name in names if name != key)), _explained(key, _SUBMIT_PAGES))
        for key, names in sorted(keys.SPELLINGS.items())
    )
    yield table(("Key", "Also written", "Explained in"), rows)
    yield "## Accepted in silence"
    yield f"These ask for nothing that Towline would do differently: {code(*sorted(keys.HARMLESS))}."
    yield "## Ignored, with a warning"
    yield table(("Keys", "Why"), _by_value(keys.IGNORED))
    yield f"So is any key that starts with one of {code(*keys.IGNORED_FAMILIES)}."
    yield "## Refused"
    replaced = {_attribute(name): f"Use `{key}`." for name, key in keys.KEY_ATTRIBUTES.items()}
    yield table(("Keys", "Instead"), _by_value(keys.REFUSED | replaced))


def site_reference() -> Iterator[str]:
    yield "## The site"
    yield _fields(site.SiteSpec, "The site file")
    yield "## A shape"
    yield _fields(site.Shape, "Shapes")
    yield "## If you know it by another name"
    yield table(("Elsewhere", "Here"), ((names, code(key)) for names, key in _by_value(site_keys._SYNONYMS)))
    for vocabulary in (KUBERNETES, EC2):
        yield f"## {vocabulary.platform}"
        owners = dict.fromkeys(vocabulary.site_options, "The site") | dict.fromkeys(vocabulary.shape_options, "Either")
        rows = (
            (code(key), owner, _explained(key, ("clouds.md",), vocabulary.platform)) for key, owner in owners.items()
        )
        yield table(("Option", "Set by the site or a shape", "Explained in"), rows)
        yield table(("Refused in a shape", "Instead"), _by_value(vocabulary.meaningless))


def _attribute(name: str) -> str:
    return name.replace("my.", "+")


def _by_value(pairs: Mapping[str, str]) -> Iterable[tuple[str, str]]:
    values = dict.fromkeys(pairs.values())
    return ((code(*(key for key in pairs if pairs[key] == value)), value) for value in values)


def _fields(kind: Any, heading: str) -> str:
    fields = dataclasses.fields(kind)
    rows = ((code(each.name), _default(each), _explained(each.name, ("sites.md",), heading)) for each in fields)
    return table(("Key", "Default", "Explained in"), rows)


def _default(field: dataclasses.Field[Any]) -> str:
    if field.default is dataclasses.MISSING:
        return "required" if field.default_factory is dataclasses.MISSING else ""
    if field.default in (None, ()):
        return ""
    return code(json.dumps(format_duration(field.default) if field.name.endswith("_timeout") else field.default))


def _explained(key: str, pages: Sequence[str], heading: str | None = None) -> str:
    """A link to the first section of each page that names the key."""
    forms = (f"`{key}`", f"`{key} =", f"\n{key} =", f"`[{key}]`", f"`[[{key}]]`")
    found = []
    for page in pages:
        title, sections = _sections(page)
        named = (name for name, text in sections if heading in (None, name) and any(form in text for form in forms))
        found += [f"[{title}](../{page}#{anchor(name)})" for name in list(named)[:1]]
    if not found:
        _LOG.warning("The key %s is explained in none of %s.", key, ", ".join(pages))
    return ", ".join(found)


@cache
def _sections(page: str) -> tuple[str, list[tuple[str, str]]]:
    """The page's title, and each heading with its text."""
    sections: list[tuple[str, str]] = []
    is_code = False
    for line in (DOCS / page).read_text().splitlines():
        is_code ^= line.startswith("```")
        if line.startswith("#") and not is_code:
            sections.append((line.lstrip("# "), ""))
        else:
            sections[-1] = (sections[-1][0], f"{sections[-1][1]}\n{line}")
    return sections[0][0], sections
