"""Site adapters: submit, list and cancel the allocations that pilots run in."""

from towline_sites.adapter import TAG_PREFIX, Adapter, FullError, Job, Launch, SiteError
from towline_sites.kinds import open_adapter
from towline_sites.script import Dialect, batch_script

__all__ = [
    "TAG_PREFIX",
    "Adapter",
    "Dialect",
    "FullError",
    "Job",
    "Launch",
    "SiteError",
    "batch_script",
    "open_adapter",
]
