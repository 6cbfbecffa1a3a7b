"""Write a site file. Whatever the cluster has said stays text, in a string or in a comment."""

import textwrap
from collections.abc import Mapping
from dataclasses import dataclass

from towline_core.site import Shape, SiteSpec
from towline_core.wording import listed
from towline_wire.units import GB, MB, format_duration, parse_duration

_WIDTH = 100


@dataclass(frozen=True)
class Entry:
    remark: str
    shape: Shape | None = None
    in_use: bool = False


def site_text(site: SiteSpec, entries: list[Entry], accounts: tuple[str, ...] = ()) -> str:
    keys = {"name": site.name, "kind": site.kind, "ssh": site.ssh, "ssh_options": site.ssh_options, "spool": site.spool}
    hints = [
        '# setup = "module load python"  # runs on each node first; the nodes need Python 3.9 or later',
        '# scratch = "/local/$USER"      # a node\'s own disk, if $TMPDIR or /tmp will not do',
        f"# max_allocations = {site.max_allocations:<11} # the most jobs at once, queued ones included",
    ]
    blocks = [_assignments(keys), hints, *(_entry(entry, accounts) for entry in entries)]
    return "\n\n".join("\n".join(block) for block in blocks) + "\n"


def _entry(entry: Entry, accounts: tuple[str, ...]) -> list[str]:
    remark = textwrap.wrap("".join(each if each.isprintable() else " " for each in entry.remark), _WIDTH)
    lines = _shape(entry.shape) if entry.shape else []
    if not entry.in_use:
        return [f"# {line}" for line in (*remark, *lines)]
    if entry.shape and not entry.shape.account:
        yours = f"; yours are {listed([_string(each) for each in accounts])}" if accounts[1:] else ""
        lines.append(f"# account = {_string(accounts[0] if accounts else 'project')}  # whom to bill{yours}")
    return [*(f"# {line}" for line in remark), *lines]


def _shape(shape: Shape) -> list[str]:
    memory = shape.memory and (f"{shape.memory // MB}MB" if shape.memory % GB else f"{shape.memory // GB}GB")
    keys = {"queue": shape.queue, "cpus": shape.cpus, "memory": memory, "gpus": shape.gpus}
    return ["[[shapes]]", *_assignments({**keys, "walltime": _duration(shape.walltime), "account": shape.account})]


def _duration(seconds: float) -> str:
    rounded = format_duration(seconds)
    return rounded if parse_duration(rounded) == seconds else f"{seconds:.0f}s"


def _assignments(values: Mapping[str, object]) -> list[str]:
    return [f"{key} = {_value(value)}" for key, value in values.items() if value]


def _value(value: object) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_value, value))}]"
    return _string(value) if isinstance(value, str) else str(value)


def _string(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    return '"' + "".join(each if each.isprintable() else f"\\U{ord(each):08X}" for each in escaped) + '"'
