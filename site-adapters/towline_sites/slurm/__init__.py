"""Slurm, through its commands on this machine."""

from towline_sites.slurm.adapter import SlurmAdapter

__all__ = ["SlurmAdapter"]
