"""Install the peers apart from Towline's own environment, at the versions in `pip.txt` and `conda.txt`."""

import fcntl
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

FOLDER = Path(__file__).resolve().parents[2] / ".components" / "peers"


def programs_for(peer: str) -> list[Path]:
    """The folders for its PATH. The first has its Python."""
    if peer in ("towline", "xargs"):
        return [Path(sys.executable).parent]
    if peer.startswith("taskvine"):
        return [_installed("conda", _from_conda)]
    return [_installed("pip", _from_pip), *([_installed("conda", _from_conda)] if peer == "celery" else [])]


def _installed(source: str, install: Callable[[Path, Path], None]) -> Path:
    pins, prefix = Path(__file__).with_name(f"{source}.txt"), FOLDER / source
    FOLDER.mkdir(parents=True, exist_ok=True)
    with open(FOLDER / f"{source}.installed", "a+") as record:
        fcntl.flock(record, fcntl.LOCK_EX)
        record.seek(0)
        if record.read() != pins.read_text():
            print(f"Installing peers in {prefix}", file=sys.stderr)
            record.truncate(0)
            shutil.rmtree(prefix, ignore_errors=True)
            install(prefix, pins)
            record.write(pins.read_text())
    return prefix / "bin"


def _from_pip(prefix: Path, pins: Path) -> None:
    _run(sys.executable, "-m", "venv", prefix)
    _run(prefix / "bin" / "python", "-m", "pip", "--disable-pip-version-check", "-qq", "install", "-r", pins)


def _from_conda(prefix: Path, pins: Path) -> None:
    if not shutil.which("micromamba"):
        raise SystemExit("TaskVine and Redis come from conda-forge. Install micromamba, or choose others with --peers.")
    _run("micromamba", "create", "-y", "-q", "-p", prefix, "--override-channels", "-c", "conda-forge", "-f", pins)


def _run(*argv: str | Path) -> None:
    if subprocess.run(argv, stdout=sys.stderr).returncode:
        raise SystemExit(f"cannot install the peers: {' '.join(map(str, argv))} failed")
