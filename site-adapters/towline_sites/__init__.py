"""Site adapters: submit, list and cancel the allocations that pilots run in."""

from collections.abc import Callable
from pathlib import Path

from towline_core.site import SiteSpec
from towline_sites.adapter import TAG_PREFIX, Adapter, Job, Launch, SiteError
from towline_sites.gridengine import GridEngineAdapter
from towline_sites.lsf import LsfAdapter
from towline_sites.pbs import PbsAdapter, TorqueAdapter
from towline_sites.slurm import SlurmAdapter

__all__ = ["TAG_PREFIX", "Adapter", "Job", "Launch", "SiteError", "open_adapter"]

_ADAPTERS: dict[str, Callable[[SiteSpec, Path], Adapter]] = {
    "slurm": SlurmAdapter,
    "pbs": PbsAdapter,
    "torque": TorqueAdapter,
    "gridengine": GridEngineAdapter,
    "lsf": LsfAdapter,
}


def open_adapter(spec: SiteSpec, folder: Path) -> Adapter:
    """The adapter for this site. Allocations write their logs in `folder`, if their nodes can see it."""
    return _ADAPTERS[spec.kind](spec, folder)
