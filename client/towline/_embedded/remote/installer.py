"""Find or make a Python environment that holds this very Towline.

Its text is run on the login node, where nothing of ours may be installed, so it imports only the standard library.
"""

import hashlib
import importlib.util
import json
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
import venv
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

ANSWER = "=towline-answer= "  # starts the one line that is ours, among a login's banners

_PACKAGES = ("towline", *(f"towline_{name}" for name in ("broker", "containers", "core", "pilot", "sites", "wire")))
# All that is compiled, and so may not suit this machine.
_TRIAL = "import sqlite3, ssl, cryptography.x509, httptools, markupsafe, msgspec, pydantic_core, re2"
_ABANDONED_SECONDS = 86400


class _InstallError(Exception):
    pass


def own_files() -> dict[str, bytes]:
    """By their names in site-packages, wherever they are installed. Empty if they are not."""
    files = {}
    for package in _PACKAGES:
        spec = importlib.util.find_spec(package)
        if not (spec and spec.origin):
            return {}
        folder = Path(spec.origin).parent
        for path in folder.rglob("*"):
            if "__pycache__" not in path.parts and path.is_file():
                files[path.relative_to(folder.parent).as_posix()] = path.read_bytes()
    return files


def digest_of(files: dict[str, bytes]) -> str:
    hasher = hashlib.sha256()
    for name, content in sorted(files.items()):
        hasher.update(f"{name}\0{len(content)}\0".encode() + content)
    return hasher.hexdigest()[:16]


def binary_interface() -> str:
    return f"{sys.implementation.cache_tag}{getattr(sys, 'abiflags', '')} {sys.platform} {platform.machine()}"


def _survey(cache: str, version: str, digest: str) -> dict[str, Any]:
    """`command` starts a Python that has Towline. If there is none, it should be installed in `folder`."""
    # Login nodes of different kinds may share one home.
    python = repr((os.path.realpath(sys.executable), binary_interface(), platform.libc_ver()))
    folder = Path(cache, f"{version}-{digest}-{hashlib.sha256(python.encode()).hexdigest()[:8]}")
    command = None
    if (folder / "bin" / "python").exists():
        command = [str(folder / "bin" / "python"), "-I"]
    elif digest_of(own_files()) == digest:
        command = [sys.executable, "-P"]
    return {"command": command, "folder": str(folder), "python": sys.executable, "interface": binary_interface()}


def _install(folder: str, *requirements: str) -> dict[str, Any]:
    """Unpack the archive on standard input, and let pip add the requirements. The folder appears whole or never."""
    cache = Path(folder).parent
    cache.mkdir(mode=0o700, parents=True, exist_ok=True)
    _remove_abandoned(cache)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=cache) as scratch:
        partial = Path(scratch, "environment")
        venv.create(partial, symlinks=True)
        packages = sysconfig.get_path("purelib", "venv", {"base": str(partial)})
        _unpack(Path(scratch, "parcel.zip"), packages)
        if requirements:
            options = ("--no-input", "--no-user", "--no-compile", "--prefer-binary", "--disable-pip-version-check")
            _run("pip failed", *_find_pip(scratch), "install", *options, "--target", packages, *requirements)
        _run("its libraries do not load", str(partial / "bin" / "python"), "-I", "-c", _TRIAL)
        try:
            partial.rename(folder)
        except OSError:
            if not Path(folder, "bin", "python").exists():  # else another command was quicker
                raise
    return {"command": [str(Path(folder, "bin", "python")), "-I"]}


def _remove_abandoned(cache: Path) -> None:
    for partial in cache.glob(".partial-*"):
        with suppress(OSError):
            if time.time() - partial.stat().st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(partial)


def _unpack(path: Path, folder: str) -> None:
    with path.open("w+b") as file:
        shutil.copyfileobj(sys.stdin.buffer, file)
        with zipfile.ZipFile(file) as archive:
            archive.extractall(folder)


def _find_pip(scratch: str) -> list[str]:
    if importlib.util.find_spec("pip"):
        return [sys.executable, "-m", "pip"]
    _run(f"{sys.executable} has no pip", sys.executable, "-m", "venv", os.path.join(scratch, "pip"))
    return [os.path.join(scratch, "pip", "bin", "python"), "-m", "pip"]


def _run(failure: str, *argv: str) -> None:
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if done.returncode:
        last_words = (done.stderr.strip() or done.stdout.strip()).rpartition("\n")[2]
        raise _InstallError(f"{failure}: {last_words}")


def _main(errand: str, *args: str) -> None:
    try:
        answer = _survey(*args) if errand == "survey" else _install(*args)
    except _InstallError as error:
        answer = {"unfit": str(error)}
    except (OSError, zipfile.BadZipFile) as error:
        answer = {"error": str(error)}
    print(f"\n{ANSWER}{json.dumps(answer)}", flush=True)


if __name__ == "__main__":
    _main(*sys.argv[1:])
