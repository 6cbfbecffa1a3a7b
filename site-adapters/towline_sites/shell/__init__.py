"""Where a site's commands run: on this machine, or on another over the user's OpenSSH."""

from towline_core.site import SiteSpec
from towline_sites.adapter import LoginError
from towline_sites.shell.base import Account, Result, Shell
from towline_sites.shell.local import LocalShell
from towline_sites.shell.ssh import SshShell

__all__ = ["Account", "LocalShell", "LoginError", "Result", "Shell", "SshShell", "open_shell"]


def open_shell(spec: SiteSpec) -> Shell:
    return SshShell(spec.ssh, spec.ssh_options) if spec.ssh else LocalShell()
