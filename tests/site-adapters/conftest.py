"""A stand-in for the pilot, which reports how it was started, and batch commands with fixed answers."""

import contextlib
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
from support.benches import bench  # noqa: F401 (fixtures)
from support.containers import public_folder
from support.ec2 import moto, region  # noqa: F401 (fixtures)
from support.front import Server
from support.kubernetes import control_plane, namespace  # noqa: F401 (fixtures)
from towline_core.site import Shape, SiteSpec
from towline_sites import Launch, open_adapter
from towline_wire.sync import ZIPAPP_ROUTE

STAND_IN = """
import json, os, signal, sys
if sys.argv[1] == "report-failure":
    sys.exit(open(sys.argv[2] + ".failure", "w").write(sys.stdin.read()) < 0)
reports, mode = sys.argv[1:3]
words = [word for word in sys.argv if not word.startswith(("--url=", "--pin="))]
options = dict(zip(words[1::2], words[2::2]))
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGINT])

def report(kind, **facts):
    path = os.path.join(reports, options["--host"])
    with open(f"{path}.{os.getpid()}", "w") as file:
        json.dump(facts, file)
    os.rename(file.name, path + "." + kind)

scratch = options["--scratch"]
os.makedirs(os.path.join(scratch, "read-only", "left-behind"))
os.chmod(os.path.join(scratch, "read-only"), 0o500)
print("stand-in on", options["--host"], flush=True)
report(
    "started", argv=sys.argv, options=options, env=dict(os.environ), token=sys.stdin.read(), python=sys.executable,
    isolated=bool(sys.flags.isolated and sys.flags.no_site), scratch_mode=os.stat(scratch).st_mode & 0o777,
    ignores_interrupt=signal.getsignal(signal.SIGINT) == signal.SIG_IGN, uid=os.getuid(), parent=os.getppid(),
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
        self.url = None  # of a broker, for nodes that fetch their pilot
        self._zipapps = {}

    def launch(self, shape: Shape, mode: str = "0", *, args=(), token="secret-token") -> Launch:
        """`mode` is an exit status, or "stay" to wait for TERM."""
        archive = io.BytesIO()
        with zipfile.ZipFile(archive, "w") as zipapp:
            zipapp.writestr("__main__.py", STAND_IN)
            zipapp.writestr("ballast", secrets.token_bytes(300_000))  # more than a pipe or an argument holds
        tag = f"towline-{secrets.token_hex(6)}"
        self._zipapps[f"Bearer {token}"] = archive.getvalue()
        urls = [f"--url={self.url}"] if self.url else []
        return Launch(tag, shape, archive.getvalue(), token, [str(self.reports), mode, *args, *urls])

    def as_broker(self, request):
        zipapp = self._zipapps.get(request.headers.get("Authorization"))
        return (200, zipapp) if zipapp and request.path == ZIPAPP_ROUTE else (401, b"")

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
def open_folder():
    """One that every user can write to, since pods and instances are not run as root."""
    with public_folder() as folder:
        folder.chmod(0o777)
        yield folder


@pytest.fixture
def served(open_folder):
    """A stand-in that any user can run, and that a pretend broker serves."""
    stand_in = StandIn(open_folder / "reports")
    stand_in.reports.mkdir()
    stand_in.reports.chmod(0o777)
    with contextlib.closing(Server(stand_in.as_broker)) as broker:
        stand_in.url = broker.url
        yield stand_in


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
