"""Plain hosts, reached over SSH, with no batch system."""

from towline_sites.hosts.adapter import HostsAdapter

__all__ = ["HostsAdapter"]
