"""Container images and a registry, made at test time from this machine's own files."""

import hashlib
import io
import json
import os
import pickle
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

import towline_containers
from towline_containers import Image

ORDINARY_UID = 65534
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_PREPARE = """
import os, pathlib, pickle, sys
sys.path.insert(0, sys.argv[1])
from towline_containers import find_runtime
pickle.dump(find_runtime(os.environ).prepare(sys.argv[2], pathlib.Path(sys.argv[3])), sys.stdout.buffer)
"""


def tool(name: str) -> str:
    """The path of a real component. A missing one fails the test."""
    return shutil.which(name) or pytest.fail(f"{name} is not on PATH; `make test-all` installs it", pytrace=False)


def must_run(*argv: str | Path) -> str:
    done = subprocess.run([tool(str(argv[0])), *argv[1:]], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@contextmanager
def public_folder() -> Iterator[Path]:
    """A temporary folder that every user can read, which pytest's own are not."""
    with tempfile.TemporaryDirectory(prefix="towline-test-") as name:
        os.chmod(name, 0o755)
        yield Path(name)


def as_user(argv: list[str], uid: int | None) -> list[str]:
    return argv if uid is None else [tool("setpriv"), f"--reuid={uid}", f"--regid={uid}", "--clear-groups", *argv]


@contextmanager
def folder_of(uid: int | None) -> Iterator[Path]:
    with public_folder() as folder:
        if uid is not None:
            os.chown(folder, uid, uid)
        yield folder


def prepare_as(uid: int | None, image: str | Path, home: Path, **environ: str) -> Image:
    """Prepares an image into `home`/cache as that user would, on a Python that sees only the standard library."""
    package = Path(towline_containers.__file__).parent
    with public_folder() as copy:
        # The user may be unable to read the checkout, or the Python that runs the tests.
        shutil.copytree(package, copy / package.name, ignore=shutil.ignore_patterns("__pycache__"))
        python = sys.executable if uid is None else "/usr/bin/python3"
        argv = as_user([python, "-I", "-S", "-B", "-c", _PREPARE, str(copy), str(image), str(home / "cache")], uid)
        path = os.environ["PATH"]
        done = subprocess.run(argv, env={"PATH": path, "HOME": str(home), **environ}, cwd=home, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return pickle.loads(done.stdout)


def make_root(root: Path) -> Path:
    """A root file system with nothing to run in it."""
    for name in ("bin", "dev", "etc", "proc", "sys", "tmp", "usr/bin", "var/tmp"):
        (root / name).mkdir(parents=True)
    (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\n")
    (root / "etc/group").write_text("root:x:0:\n")
    return root


def make_busybox_root(root: Path) -> Path:
    shutil.copy(tool("busybox"), make_root(root) / "bin/busybox")
    for applet in set(must_run("busybox", "--list").split()) - {"busybox"}:
        (root / "bin" / applet).symlink_to("busybox")
    (root / "usr/bin/env").symlink_to("../../bin/busybox")
    (root / "etc/image-name").write_text("busybox\n")
    return root


def build_image(root: Path, output: Path) -> Path:
    """A SIF if `output` is named so, or else a folder with Apptainer's own files added."""
    must_run("apptainer", "build", *([] if output.suffix == ".sif" else ["--sandbox"]), output, root)
    return output


def push_image(registry: str, name: str, root: Path, **config: list[str]) -> str:
    """Uploads `root` as a Docker image of one layer. `config` is its Env, Entrypoint and Cmd."""
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w") as archive:
        archive.add(root, ".")
    with httpx.Client(base_url=f"http://{registry}/v2/{name}", trust_env=False, timeout=60) as http:
        packed = _upload(http, layer.getvalue(), "layer.v1.tar")
        description = {
            "architecture": _ARCHITECTURES.get(os.uname().machine, os.uname().machine),
            "os": "linux",
            "config": config,
            "rootfs": {"type": "layers", "diff_ids": [packed["digest"]]},
        }
        described = _upload(http, json.dumps(description).encode(), "config.v1+json")
        kind = "application/vnd.oci.image.manifest.v1+json"
        manifest = {"schemaVersion": 2, "mediaType": kind, "config": described, "layers": [packed]}
        http.put("/manifests/1", json=manifest, headers={"Content-Type": kind}).raise_for_status()
    return f"docker://{registry}/{name}:1"


def _upload(http: httpx.Client, blob: bytes, kind: str) -> dict[str, object]:
    digest = f"sha256:{hashlib.sha256(blob).hexdigest()}"
    location = http.post("/blobs/uploads/").raise_for_status().headers["Location"]
    http.put(f"{location}&digest={digest}", content=blob).raise_for_status()
    return {"mediaType": f"application/vnd.oci.image.{kind}", "digest": digest, "size": len(blob)}


@pytest.fixture(params=["root", "user"] if os.geteuid() == 0 else ["user"])
def other_uid(request: pytest.FixtureRequest) -> int | None:
    """Runs a test as this user (None) and, if that is root, once more for an ordinary user's id."""
    return ORDINARY_UID if request.param == "user" and os.geteuid() == 0 else None


@pytest.fixture(scope="session")
def image_shelf() -> Iterator[Path]:
    with public_folder() as folder:
        yield folder


@pytest.fixture(scope="session")
def busybox_root(image_shelf: Path) -> Path:
    """The plain files of the busybox images. /etc/image-name holds `busybox`, which tells them from the host."""
    return make_busybox_root(image_shelf / "busybox-root")


@pytest.fixture(scope="session")
def busybox_sif(image_shelf: Path, busybox_root: Path) -> Path:
    return build_image(busybox_root, image_shelf / "busybox.sif")


@pytest.fixture(scope="session")
def busybox_folder(image_shelf: Path, busybox_root: Path) -> Path:
    return build_image(busybox_root, image_shelf / "busybox")


@pytest.fixture(scope="session")
def registry(image_shelf: Path) -> Iterator[str]:
    """The address of an empty registry on loopback, without TLS."""
    settings = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(image_shelf / "registry")}},
        "http": {"addr": "127.0.0.1:0"},
    }
    (image_shelf / "registry.yml").write_text(json.dumps(settings))
    argv = [tool("docker-registry"), "serve", image_shelf / "registry.yml"]
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as server:
        try:
            addresses = (re.search(r"listening on ([\d.:]+)", line) for line in server.stderr)
            address = next(filter(None, addresses), None) or pytest.fail("docker-registry did not start")
            # It logs every request, and would stall once the pipe was full.
            threading.Thread(target=server.stderr.read, daemon=True).start()
            yield address[1]
        finally:
            server.terminate()


@pytest.fixture(scope="session")
def registry_image(registry: str, busybox_root: Path) -> str:
    """Busybox as a docker:// URL. It sets FROM_IMAGE=yes, and its entry point prints each argument in brackets."""
    return push_image(
        registry, "busybox", busybox_root, Env=["PATH=/bin", "FROM_IMAGE=yes"], Entrypoint=["/bin/printf", "[%s]"]
    )
