"""Grid Engine, through its commands."""

from towline_sites.gridengine.adapter import GridEngineAdapter

__all__ = ["GridEngineAdapter"]
