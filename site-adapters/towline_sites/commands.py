"""Run a batch system's commands on this machine, with a time limit and a clean environment."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from towline_sites.adapter import SiteError
from towline_wire.units import format_duration

# These describe the job that the broker itself runs in, change what the commands do, or hold our own login.
_INHERITED = (
    *("SLURM_", "SLURMD_", "SBATCH_", "SALLOC_", "SRUN_", "SQUEUE_", "SCANCEL_", "SINFO_"),
    *("PBS_", "SGE_", "LSB_", "LS_JOBPID", "LS_SUBCWD", "PMI", "TOWLINE_"),
)
_INHERITED_NAMES = frozenset({"JOB_ID", "NCPUS", "NHOSTS", "NQUEUES", "NSLOTS", "PE_HOSTFILE"})
# Without these, the commands may not find their server, be let in, or bill the right project.
_KEPT = frozenset(
    {
        *("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_SACK_SOCKET"),
        *("PBS_CONF_FILE", "PBS_DEFAULT", "PBS_EXEC", "PBS_HOME", "PBS_SERVER"),
        *("SGE_ROOT", "SGE_CELL", "SGE_ARCH", "SGE_CLUSTER_NAME", "SGE_QMASTER_PORT", "SGE_EXECD_PORT"),
        *("LSB_DEFAULTPROJECT", "LSB_DEFAULT_USERGROUP"),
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


def clean_environment(environment: Mapping[str, str]) -> dict[str, str]:
    dropped = {name for name in environment if name.startswith(_INHERITED) or name in _INHERITED_NAMES} - _KEPT
    return {name: value for name, value in environment.items() if name not in dropped}


def run_command(argv: Sequence[str], *, timeout: float, stdin: str = "") -> Result:
    """Raises `SiteError` if the command cannot start or does not end. Its exit status is for the caller to judge."""
    with _start(argv) as process:
        try:
            stdout, stderr = process.communicate(os.fsencode(stdin), timeout)
        except subprocess.TimeoutExpired:
            # Centres often wrap these commands in scripts, so the whole group has to go.
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            cause = f"{argv[0]} did not answer within {format_duration(timeout)}"
            raise SiteError(cause, fix="Check that the scheduler is up.", uncertain=True) from None
    return Result(argv[0], process.returncode, stdout.decode(errors="replace"), stderr.decode(errors="replace"))


def _start(argv: Sequence[str]) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(
            argv,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd="/",  # the broker's own folder may have been deleted, which sbatch does not survive
            env=clean_environment(os.environ),
            start_new_session=True,
        )
    except OSError as error:
        fix = f"Start the broker where {argv[0]} is on the PATH, such as on the cluster's login node."
        raise SiteError(f"cannot run {argv[0]}: {error.strerror}", fix=fix) from None
