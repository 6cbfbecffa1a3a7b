"""OpenPBS, PBS Professional and Torque, through their commands."""

from towline_sites.pbs.adapter import PbsAdapter, TorqueAdapter

__all__ = ["PbsAdapter", "TorqueAdapter"]
