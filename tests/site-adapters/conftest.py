"""A stand-in for the pilot, which reports how it was started, and batch commands with fixed answers."""

import io
import json
import os
import secrets
import time
import zipfile
from pathlib import Path
from shlex import quote

import pytest

from support.batch import cluster, gridengine, write_command  # noqa: F401 (fixtures)
from towline_core.site import Shape, SiteSpec
from towline_sites import Launch, open_adapter

STAND_IN = """
import json, os, signal, sys
if sys.argv[1] == "report-failure":
    sys.exit(open(sys.argv[2] + ".failure", "w").write(sys.stdin.read()) < 0)
reports, mode = sys.argv[1:3]
options = dict(zip(sys.argv[1::2], sys.argv[2::2]))
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGINT])

def report(kind, **facts):
    path = os.path.join(reports, options["--host"])
    with open(path + ".new", "w") as file:
        json.dump(facts, file)
    os.rename(path + ".new", path + "." + kind)

scratch = options["--scratch"]
os.makedirs(os.path.join(scratch, "read-only", "left-behind"))
os.chmod(os.path.join(scratch, "read-only"), 0o500)
print("stand-in on", options["--host"], flush=True)
report(
    "started", argv=sys.argv, options=options, env=dict(os.environ), token=sys.stdin.read(), python=sys.executable,
    isolated=bool(sys.flags.isolated and sys.flags.no_site), scratch_mode=os.stat(scratch).st_mode & 0o777,
    ignores_interrupt=signal.getsignal(signal.SIGINT) == signal.SIG_IGN,
)
if mode == "stay":
    signal.sigtimedwait([signal.SIGTERM], 100)
    # Handing tasks back takes a moment, which a KILL right after the TERM would cut short.
    import time; time.sleep(0.5)
    report("evicted")
sys.exit(int(mode) if mode.isdigit() else 0)
"""


class StandIn:
    def __init__(self, reports: Path) -> None:
        self.reports = reports

    def launch(self, shape: Shape, mode: str = "0", *, args=(), token="secret-token") -> Launch:
        """`mode` is an exit status, or "stay" to wait for TERM."""
        archive = io.BytesIO()
        with zipfile.ZipFile(archive, "w") as zipapp:
            zipapp.writestr("__main__.py", STAND_IN)
            zipapp.writestr("ballast", secrets.token_bytes(300_000))  # more than a pipe or an argument holds
        tag = f"towline-{secrets.token_hex(6)}"
        return Launch(tag, shape, archive.getvalue(), token, [str(self.reports), mode, *args])

    def read(self, kind: str, count: int = 1) -> list[dict]:
        """Wait for this many pilots to report."""
        self.until(lambda: len(list(self.reports.glob(f"*.{kind}"))) >= count)
        return [json.loads(path.read_text()) for path in sorted(self.reports.glob(f"*.{kind}"))]

    @staticmethod
    def until(condition) -> None:
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, "gave up waiting"
            time.sleep(0.05)


@pytest.fixture
def stand_in(tmp_path) -> StandIn:
    (tmp_path / "reports").mkdir()
    return StandIn(tmp_path / "reports")


@pytest.fixture
def fake(tmp_path, monkeypatch):
    """Installs a command with a fixed answer. No others are on the PATH."""
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))

    def install(name, stdout="", stderr="", then="exit 0"):
        printing = f"printf %s {quote(stdout)}; printf %s {quote(stderr)} >&2"
        write_command(tmp_path / "bin", name, f"PATH={os.defpath}\n{printing}\n{then}")

    return install


@pytest.fixture
def site(kind, tmp_path):
    """Opens an adapter of the test's `kind`."""

    def adapter(*shapes, **keys):
        return open_adapter(SiteSpec("lab", kind, shapes or (Shape(2, 600),), **keys), tmp_path / "logs 'a' $(b)\nc")

    return adapter
