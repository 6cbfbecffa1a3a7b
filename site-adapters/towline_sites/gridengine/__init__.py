"""Grid Engine, through its commands on this machine."""

from towline_sites.gridengine.adapter import GridEngineAdapter

__all__ = ["GridEngineAdapter"]
