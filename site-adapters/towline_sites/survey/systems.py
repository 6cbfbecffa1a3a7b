"""Find out which batch system is there. Commands are shared, wrapped and left installed, so a server must answer."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from towline_sites.adapter import OutageError, SiteError
from towline_sites.shell import Shell
from towline_sites.survey import gridengine, lsf, pbs, slurm
from towline_sites.survey.cluster import Cluster

_SECONDS = 15.0


@dataclass(frozen=True)
class System:
    probe: tuple[str, ...]
    sign: str  # a pattern for what only this system prints, and only when it is up
    read: Callable[[Shell], Cluster]


# Slurm comes first, since it has wrappers that pass for the others.
SYSTEMS = {
    "slurm": System(("scontrol", "ping"), r"\bUP\b", slurm.read),  # sinfo takes 9 s to give up
    "lsf": System(("lsid",), "My cluster name is", lsf.read),
    "pbs": System(("qstat", "-B", "-f", "-F", "json"), r'"Server"\s*:', pbs.read_pbs),
    "torque": System(("qstat", "-B", "-f"), r"(?ms)^Server: (?!.*default_chunk)", pbs.read_torque),
    "gridengine": System(("qconf", "-sc"), r"(?m)^h_rt\s", gridengine.read),
}


def detect(shell: Shell, kind: str | None) -> str:
    """With a `kind`, no other is tried."""
    complaints: dict[str, str] = {}
    for name in [kind] if kind else SYSTEMS:
        probe = SYSTEMS[name].probe
        try:
            result = shell.run(probe, timeout=_SECONDS)
        except OutageError:
            raise
        except SiteError as error:
            if kind or error.uncertain:  # otherwise it is just not installed
                complaints[probe[0]] = error.cause
            continue
        if re.search(SYSTEMS[name].sign, result.stdout):
            return name
        said = (result.stderr.strip() or result.stdout.strip() or "nothing").splitlines()[0]
        complaints.setdefault(probe[0], f"{probe[0]} says: {said[:200]}")
    raise _none_answers(shell, kind, list(complaints.values()))


def _none_answers(shell: Shell, kind: str | None, complaints: list[str]) -> SiteError:
    wanted = f"no {kind} server" if kind else "no Slurm, PBS, Torque, Grid Engine or LSF"
    cause = "\n  ".join([f"{wanted} answers on {shell.destination or 'this machine'}", *complaints])
    fix = (
        "Run this on the cluster's login node, or name that node: towline site init --ssh me@host\n"
        'Machines without a batch system need a site file with kind = "ssh" and their hosts.'
    )
    return SiteError(cause, fix=fix)
