"""What every shell offers."""

import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

# These describe the job that the broker itself runs in, change what the commands do, or hold our own login.
_INHERITED = (
    *("SLURM_", "SLURMD_", "SBATCH_", "SALLOC_", "SRUN_", "SQUEUE_", "SCANCEL_", "SINFO_"),
    *("PBS_", "SGE_", "LSB_", "LS_JOBPID", "LS_SUBCWD", "PMI", "TOWLINE_"),
)
_INHERITED_NAMES = frozenset({"JOB_ID", "NCPUS", "NHOSTS", "NQUEUES", "NSLOTS", "PE_HOSTFILE"})
# Without these, the commands may not find their server, be let in, or bill the right project.
KEPT = frozenset(
    {
        *("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_SACK_SOCKET"),
        *("PBS_CONF_FILE", "PBS_DEFAULT", "PBS_EXEC", "PBS_HOME", "PBS_SERVER"),
        *("SGE_ROOT", "SGE_CELL", "SGE_ARCH", "SGE_CLUSTER_NAME", "SGE_QMASTER_PORT", "SGE_EXECD_PORT"),
        *("LSB_DEFAULTPROJECT", "LSB_DEFAULT_USERGROUP", "LSF_ENVDIR", "LSF_SERVERDIR", "LSF_BINDIR", "LSF_LIBDIR"),
    }
)


@dataclass(frozen=True)
class Result:
    command: str
    status: int
    stdout: str
    stderr: str

    @property
    def complaint(self) -> str:
        """The command's own words for its failure."""
        words = (self.stderr.strip() or self.stdout.strip())[-2000:]
        ending = f"was killed by signal {-self.status}" if self.status < 0 else f"failed with status {self.status}"
        return f"{self.command} {ending}: {words}" if words else f"{self.command} {ending}"


@dataclass(frozen=True)
class Account:
    name: str
    uid: int
    home: str


class Shell(Protocol):
    """Runs commands at a site. Their words stay text, and they see no variable of a batch job or of Towline."""

    @property
    def destination(self) -> str | None:
        """As ssh names the machine; None for this one."""

    def run(self, argv: Sequence[str], *, timeout: float, stdin: str = "") -> Result:
        """Raises `SiteError` if the command cannot start or does not end. Its status is for the caller to judge."""

    def start(self, argv: Sequence[str]) -> subprocess.Popen[bytes]:
        """For a conversation, through unbuffered pipes. Both output streams may begin with a login's banner."""

    def account(self) -> Account: ...

    def environment(self) -> Mapping[str, str]:
        """What the user has there, before it is cleaned."""


def clean_environment(environment: Mapping[str, str]) -> dict[str, str]:
    dropped = {name for name in environment if name.startswith(_INHERITED) or name in _INHERITED_NAMES} - KEPT
    return {name: value for name, value in environment.items() if name not in dropped}
