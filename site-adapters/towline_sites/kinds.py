"""Find the adapter for a kind of site: one of ours, or one that another package offers."""

from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any

from towline_core.errors import InputError
from towline_core.site import KINDS_GROUP, SiteSpec
from towline_sites.adapter import Adapter

# By name, so that a cloud's library is needed only by those who use that cloud.
_OURS = {
    "slurm": "towline_sites.slurm:SlurmAdapter",
    "pbs": "towline_sites.pbs:PbsAdapter",
    "torque": "towline_sites.pbs:TorqueAdapter",
    "gridengine": "towline_sites.gridengine:GridEngineAdapter",
    "lsf": "towline_sites.lsf:LsfAdapter",
    "kubernetes": "towline_sites.kubernetes:KubernetesAdapter",
    "ec2": "towline_sites.ec2:Ec2Adapter",
    "ssh": "towline_sites.hosts:HostsAdapter",
}


def open_adapter(spec: SiteSpec, folder: Path) -> Adapter:
    """The adapter for this site. `folder` is its own, on this machine; it may not exist yet."""
    adapter: Adapter = _factory(spec.kind)(spec, folder)
    return adapter


def _factory(kind: str) -> Any:
    if kind in _OURS:
        try:
            return EntryPoint(kind, _OURS[kind], KINDS_GROUP).load()
        except ModuleNotFoundError as error:
            fix = f"Install it where the site is driven: pip install 'towline[{kind}]'"
            raise InputError(f'kind = "{kind}" needs the package {error.name}', fix=fix) from None
    for point in entry_points(group=KINDS_GROUP, name=kind):
        try:
            return point.load()
        except Exception as error:
            raise InputError(f"cannot load the adapter {point.value}: {error}", fix="Check that package.") from None
    raise InputError(f'there is no adapter for kind = "{kind}"', fix="Install its package where the site is driven.")
