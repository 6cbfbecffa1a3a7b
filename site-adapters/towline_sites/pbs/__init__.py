"""OpenPBS, PBS Professional and Torque, through their commands on this machine."""

from towline_sites.pbs.adapter import PbsAdapter, TorqueAdapter

__all__ = ["PbsAdapter", "TorqueAdapter"]
