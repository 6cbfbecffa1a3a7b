"""Slurm, through its commands."""

from towline_sites.slurm.adapter import SlurmAdapter

__all__ = ["SlurmAdapter"]
