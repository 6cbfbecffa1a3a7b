"""A private, real Slurm cluster for tests: two nodes, each with 4 CPUs, 8000 MB and 2 fake GPUs."""

import os
import pwd
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

SANDBOX = Path(__file__).parents[2] / "tools" / "slurm-sandbox"


@dataclass(frozen=True)
class SlurmCluster:
    folder: Path
    user: str | None = None
    prefix: tuple[str, ...] = ()  # a command that enters its namespaces

    @property
    def env(self) -> dict[str, str]:
        """What to add to an environment to point Slurm's commands here."""
        return {"SLURM_CONF": str(self.folder / "slurm.conf")}

    def run(self, *argv: str) -> str:
        """Run a command against this cluster, as its owner."""
        env = {"PATH": os.environ["PATH"], **self.env}
        identity = {}
        if self.user:
            identity = {"user": self.user, "group": pwd.getpwnam(self.user).pw_gid, "extra_groups": []}
        done = subprocess.run(
            [*self.prefix, *argv], env=env, cwd="/", capture_output=True, text=True, timeout=120, **identity
        )
        assert done.returncode == 0, f"{argv} failed: {done.stderr}"
        return done.stdout

    def jobs(self) -> list[str]:
        """The names of the unfinished jobs."""
        return self.run("squeue", "--all", "--noheader", "--format=%j").splitlines()


@contextmanager
def slurm_cluster(user: str | None = None, prefix: tuple[str, ...] = ()) -> Iterator[SlurmCluster]:
    """A running cluster whose daemons belong to `user`, which only root may name."""
    # Socket paths must be short, and another user may be unable to read the checkout.
    with tempfile.TemporaryDirectory(prefix="slurm-", dir="/tmp") as name:
        os.chmod(name, 0o755)
        sandbox = shutil.copy(SANDBOX, name)
        cluster = SlurmCluster(Path(name, "cluster"), user, prefix)
        if user:
            shutil.chown(name, user)
        cluster.run(sandbox, "start", str(cluster.folder))
        try:
            yield cluster
        finally:
            cluster.run(sandbox, "stop", str(cluster.folder))


@pytest.fixture(scope="session")
def slurm() -> Iterator[SlurmCluster]:
    with slurm_cluster() as cluster:
        yield cluster
