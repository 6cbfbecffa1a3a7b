"""Site adapters: submit, list and cancel the allocations that pilots run in."""

from pathlib import Path

from towline_core.site import SiteSpec
from towline_sites.adapter import TAG_PREFIX, Adapter, Job, Launch, SiteError
from towline_sites.slurm import SlurmAdapter

__all__ = ["TAG_PREFIX", "Adapter", "Job", "Launch", "SiteError", "open_adapter"]

_ADAPTERS = {"slurm": SlurmAdapter}


def open_adapter(spec: SiteSpec, folder: Path) -> Adapter:
    """The adapter for this site. Allocations write their logs in `folder`, if their nodes can see it."""
    return _ADAPTERS[spec.kind](spec, folder)
