"""The machines of a site that we can run commands on, and that its nodes can reach."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from towline_sites.shell import Shell


@dataclass(frozen=True)
class Gateway:
    shell: Shell
    nodes: Callable[[], list[str]]  # the names or addresses of the nodes behind it, as it knows them


@runtime_checkable
class HasGateways(Protocol):
    """An adapter whose site gets a relay on each gateway while there is work, and whose spool is read through them."""

    def gateways(self) -> list[Gateway]: ...
